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
#include "absl/synchronization/mutex.h"
#include "client/options.h"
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

// What this worker knows of each name in one name space, and whose turn it is. Thread-safe.
class Lanes {
 public:
  struct Record {
    uint64_t round = 0;  // The last that was answered.
    std::optional<TensorSpec> spec;
    SlotPtr slot;
  };

  // Waits until no name has a round in flight or a pull bound for its slot, and takes all their
  // turns at once, so that threads with overlapping lists cannot deadlock. The names are distinct.
  std::vector<TurnPtr> Enter(std::span<const Key> names, bool deletes = false);

  // Ends a turn. With no record, the old one stays.
  void Exit(const Turn& turn, std::optional<Record> record = std::nullopt);

  Record Read(const std::string& name) const;

  // Notes a key that exists on the daemon.
  void Learn(const std::string& name, const TensorSpec& spec, uint64_t round);

  struct PullTicket {
    uint64_t round = 0;  // That of this worker's latest push.
    SlotPtr slot;        // If not null, it is the pull's until ReturnSlot.
  };

  // Waits only for a delete of the name. Lends its slot if that is free and holds `slot_bytes`,
  // which is 0 for a pull that wants none.
  PullTicket BeginPull(const std::string& name, size_t slot_bytes);
  void ReturnSlot(const std::string& name);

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
