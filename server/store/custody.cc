#include "server/store/custody.h"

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
  if (retry_ids_->order.size() <= kRetryIdsKept) return;
  retry_ids_->parts.erase(retry_ids_->order.front());
  retry_ids_->order.pop_front();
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
  versions_[part] = version;
  if (retry_ids_) {
    for (auto& [id, parts] : retry_ids_->parts) parts.reset(part);
  }
  for (const uint64_t id : retry_ids) NoteApplied(id, PartSet().set(part));
}

}  // namespace gradkv
