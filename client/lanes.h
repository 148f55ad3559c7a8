#ifndef GRADKV_CLIENT_LANES_H_
#define GRADKV_CLIENT_LANES_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "client/options.h"
#include "client/results.h"
#include "client/shared_memory.h"
#include "tensor/spec.h"

namespace gradkv::client {

// The right to make a name's next round, held until that round is answered.
struct Turn {
  std::string name;
  bool deletes = false;

  // Set once a push is on its way. The daemon runs a later pull after it, so both can use one slot.
  std::atomic<bool> pushed = false;
};
using TurnPtr = std::shared_ptr<Turn>;

// What stays the same for as long as a key exists.
struct KeyFacts {
  TensorSpec spec;  // For a table, one row.
  Mode mode = Mode::kSync;
  bool is_table = false;
  bool has_staleness = false;
};

// A name's slots, kept between its calls: one on the host, and one on a GPU.
class KeptSlots {
 public:
  // Null unless there is one in `memory` that holds `bytes`.
  SlotPtr Find(const SharedMemory& memory, size_t bytes) const;
  void Keep(SlotPtr slot);

 private:
  SlotPtr on_host_;
  SlotPtr on_gpu_;
};

// What this worker knows of each name in one name space, and whose turn it is. Thread-safe.
class Lanes {
 public:
  struct Record {
    bool asynchronous() const { return key && key->mode == Mode::kAsync; }

    // For errors. 0 for an asynchronous key, whose rounds no client can foresee.
    uint64_t RoundAfter(uint64_t more) const { return asynchronous() ? 0 : round + more; }

    uint64_t round = 0;  // The last that was answered.
    std::optional<KeyFacts> key;
    std::optional<GroupUpdate> update;
    KeptSlots slots;
  };

  // Waits until no name has a round in flight or a pull bound for its slot, and takes all their
  // turns at once, so that threads with overlapping lists cannot deadlock. The names are distinct.
  std::vector<TurnPtr> Enter(std::span<const Key> names, bool deletes = false);

  // Ends a turn. `change` runs under the lock, so the release of a slot that it drops is sent
  // before the next turn can allocate.
  void Exit(const Turn& turn, absl::FunctionRef<void(Record&)> change = [](Record&) {});

  Record Read(const std::string& name) const;

  // Notes a key that exists on the daemon.
  void Learn(const KeyInfo& info);

  struct PullTicket {
    uint64_t round = 0;  // That of this worker's latest push.
    SlotPtr slot;        // If not null, it is the pull's until ReturnSlot.
  };

  // Waits only for a delete of the name. Lends its slot in `memory` if that is free and holds
  // `bytes`. `memory` is null for a pull that wants none.
  PullTicket BeginPull(const std::string& name, const SharedMemory* memory, size_t bytes);
  void ReturnSlot(const std::string& name);

  // Keeps a slot that a pull has finished with, unless the name has one like it.
  void OfferSlot(const std::string& name, const SlotPtr& slot);

  void DropSlots();

 private:
  struct Lane {
    Record record;
    TurnPtr turn;
    bool slot_lent = false;
  };

  bool IsFree(const std::string& name) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  bool IsBeingDeleted(const std::string& name) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Lane> lanes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_LANES_H_
