#include "client/lanes.h"

#include <utility>

#include "client/waiting.h"

namespace gradkv::client {

bool Lanes::IsFree(const std::string& name) const {
  const auto lane = lanes_.find(name);
  return lane == lanes_.end() || (lane->second.turn == nullptr && !lane->second.slot_lent);
}

bool Lanes::IsBeingDeleted(const std::string& name) const {
  const auto lane = lanes_.find(name);
  return lane != lanes_.end() && lane->second.turn != nullptr && lane->second.turn->deletes;
}

std::vector<TurnPtr> Lanes::Enter(std::span<const Key> names, bool deletes) {
  const absl::MutexLock lock(mutex_);
  // While this thread waits for one name, another may take a name that it has passed.
  for (bool waited = true; std::exchange(waited, false);) {
    for (const Key& key : names) {
      const auto free = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return IsFree(key.name); };
      if (free()) continue;
      const Waiting waiting;
      mutex_.Await(absl::Condition(&free));
      waited = true;
    }
  }
  std::vector<TurnPtr> turns;
  turns.reserve(names.size());
  for (const Key& key : names) {
    turns.push_back(std::make_shared<Turn>(key.name, deletes));
    lanes_[key.name].turn = turns.back();
  }
  return turns;
}

void Lanes::Exit(const Turn& turn, std::optional<Record> record) {
  const absl::MutexLock lock(mutex_);
  const auto entry = lanes_.find(turn.name);
  Lane& lane = entry->second;
  // The old slot is freed here, so its release is sent before the next turn can allocate.
  if (record) lane.record = *std::move(record);
  lane.turn = nullptr;
  if (lane.record.round == 0 && !lane.record.spec) lanes_.erase(entry);
}

Lanes::Record Lanes::Read(const std::string& name) const {
  const absl::MutexLock lock(mutex_);
  const auto lane = lanes_.find(name);
  return lane == lanes_.end() ? Record{} : lane->second.record;
}

void Lanes::Learn(const std::string& name, const TensorSpec& spec, uint64_t round) {
  const absl::MutexLock lock(mutex_);
  Record& record = lanes_[name].record;
  if (!record.spec) record = {.round = round, .spec = spec};
}

Lanes::PullTicket Lanes::BeginPull(const std::string& name, size_t slot_bytes) {
  const auto ready = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !IsBeingDeleted(name); };
  const Waiting waiting;
  const absl::MutexLock lock(mutex_, absl::Condition(&ready));
  const auto entry = lanes_.find(name);
  if (entry == lanes_.end()) return {};
  Lane& lane = entry->second;
  const Record& record = lane.record;
  PullTicket ticket{.round = record.round + (lane.turn != nullptr ? 1 : 0)};
  if (slot_bytes > 0 && record.slot != nullptr && record.slot->range.size >= slot_bytes &&
      !lane.slot_lent && (lane.turn == nullptr || lane.turn->pushed)) {
    lane.slot_lent = true;
    ticket.slot = record.slot;
  }
  return ticket;
}

void Lanes::ReturnSlot(const std::string& name) {
  const absl::MutexLock lock(mutex_);
  lanes_.at(name).slot_lent = false;
}

void Lanes::DropSlots() {
  const absl::MutexLock lock(mutex_);
  for (auto& [name, lane] : lanes_) lane.record.slot = nullptr;
}

}  // namespace gradkv::client
