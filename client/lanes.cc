#include "client/lanes.h"

#include <utility>

#include "client/waiting.h"

namespace gradkv::client {

SlotPtr KeptSlots::Find(const SharedMemory& memory, size_t bytes) const {
  const SlotPtr& slot = memory.on_gpu() ? on_gpu_ : on_host_;
  if (slot == nullptr || slot->abandoned) return nullptr;
  return slot->memory == &memory && slot->range.size >= bytes ? slot : nullptr;
}

void KeptSlots::Keep(SlotPtr slot) {
  SlotPtr& kept = slot->memory->on_gpu() ? on_gpu_ : on_host_;
  kept = std::move(slot);
}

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

void Lanes::Exit(const Turn& turn, absl::FunctionRef<void(Record&)> change) {
  const absl::MutexLock lock(mutex_);
  const auto entry = lanes_.find(turn.name);
  Lane& lane = entry->second;
  change(lane.record);
  lane.turn = nullptr;
  if (lane.record.round == 0 && !lane.record.key) lanes_.erase(entry);
}

Lanes::Record Lanes::Read(const std::string& name) const {
  const absl::MutexLock lock(mutex_);
  const auto lane = lanes_.find(name);
  return lane == lanes_.end() ? Record{} : lane->second.record;
}

void Lanes::Learn(const KeyInfo& info) {
  const absl::MutexLock lock(mutex_);
  Record& record = lanes_[info.key].record;
  record.round = info.round;
  record.key = {info.tensor, info.rule.mode, info.table.has_value(),
                info.rule.staleness.has_value()};
}

Lanes::PullTicket Lanes::BeginPull(const std::string& name, const SharedMemory* memory,
                                   size_t bytes) {
  const auto ready = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !IsBeingDeleted(name); };
  const Waiting waiting;
  const absl::MutexLock lock(mutex_, absl::Condition(&ready));
  const auto entry = lanes_.find(name);
  if (entry == lanes_.end()) return {};
  Lane& lane = entry->second;
  PullTicket ticket{.round = lane.record.RoundAfter(lane.turn != nullptr ? 1 : 0)};
  // With staleness a pull waits for other workers, and must not hold up this one's next push.
  const bool lends = memory != nullptr && lane.record.key && !lane.record.key->has_staleness;
  if (lends && !lane.slot_lent && (lane.turn == nullptr || lane.turn->pushed)) {
    ticket.slot = lane.record.slots.Find(*memory, bytes);
    lane.slot_lent = ticket.slot != nullptr;
  }
  return ticket;
}

void Lanes::ReturnSlot(const std::string& name) {
  const absl::MutexLock lock(mutex_);
  lanes_.at(name).slot_lent = false;
}

void Lanes::OfferSlot(const std::string& name, const SlotPtr& slot) {
  const absl::MutexLock lock(mutex_);
  KeptSlots& kept = lanes_[name].record.slots;
  if (kept.Find(*slot->memory, slot->range.size) == nullptr) kept.Keep(slot);
}

void Lanes::DropSlots() {
  const absl::MutexLock lock(mutex_);
  for (auto& [name, lane] : lanes_) lane.record.slots = {};
}

}  // namespace gradkv::client
