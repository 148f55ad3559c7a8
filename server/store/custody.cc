#include "server/store/custody.h"

#include <algorithm>
#include <utility>

namespace gradkv {
namespace {

constexpr size_t kRetryIdsKept = 4096;

}  // namespace

void Custody::CountChange(const PartSet& parts) {
  for (size_t part = 0; part < versions_.size(); ++part) versions_[part] += parts[part] ? 1 : 0;
}

PartSet Custody::Applied(uint64_t retry_id) const {
  if (!retry_ids_) return {};
  const auto found = retry_ids_->parts.find(retry_id);
  return found == retry_ids_->parts.end() ? PartSet() : found->second;
}

void Custody::NoteApplied(uint64_t retry_id, const PartSet& parts) {
  if (retry_id == 0) return;
  if (!retry_ids_) retry_ids_ = std::make_unique<RetryIds>();
  const auto [entry, is_new] = retry_ids_->parts.try_emplace(retry_id);
  entry->second |= parts;
  if (is_new) retry_ids_->order.push_back(retry_id);
  ForgetOldest();
}

void Custody::ForgetOldest() {
  for (; retry_ids_->order.size() > kRetryIdsKept; retry_ids_->order.pop_front()) {
    retry_ids_->parts.erase(retry_ids_->order.front());
  }
}

std::vector<uint64_t> Custody::RetryIdsIn(size_t part) const {
  std::vector<uint64_t> ids;
  if (!retry_ids_) return ids;
  for (const uint64_t id : retry_ids_->order) {
    if (Applied(id)[part]) ids.push_back(id);
  }
  return ids;
}

void Custody::Replace(size_t part, uint64_t version, std::span<const uint64_t> retry_ids) {
  if (std::exchange(versions_[part], version) != 0 && retry_ids_) {
    for (auto& [id, parts] : retry_ids_->parts) parts.reset(part);
  }
  if (retry_ids.empty()) return;
  if (!retry_ids_) retry_ids_ = std::make_unique<RetryIds>();
  // Those before the first that is known here were forgotten, and must not push out newer ones.
  auto first = std::ranges::find_if(retry_ids,
                                    [this](uint64_t id) { return retry_ids_->parts.contains(id); });
  if (first == retry_ids.end()) first = retry_ids.begin();
  retry_ids_->order.insert(retry_ids_->order.begin(), retry_ids.begin(), first);
  for (auto id = retry_ids.begin(); id != retry_ids.end(); ++id) {
    const auto [entry, is_new] = retry_ids_->parts.try_emplace(*id);
    entry->second.set(part);
    if (is_new && id >= first) retry_ids_->order.push_back(*id);
  }
  ForgetOldest();
}

}  // namespace gradkv
