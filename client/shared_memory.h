#ifndef GRADKV_CLIENT_SHARED_MEMORY_H_
#define GRADKV_CLIENT_SHARED_MEMORY_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/connection.h"
#include "client/gpu/gpu.h"
#include "client/slot_allocator.h"
#include "tensor/buffer.h"
#include "tensor/spec.h"

namespace gradkv::client {

// Bytes that the daemon maps too.
using SharedRange = SlotAllocator::Range;

class SharedMemory;

// Where an ordinary array is copied for the daemon to read, or a result waits to be copied out.
struct Slot {
  SharedRange range;
  std::byte* data = nullptr;
  const SharedMemory* memory = nullptr;

  // A failed call has left a copy into it queued, so no other call may use it.
  mutable std::atomic<bool> abandoned = false;
};
using SlotPtr = std::shared_ptr<const Slot>;  // The slot is freed with the last one.

// The segments of one connection on the host, or on one GPU. Thread-safe.
class SharedMemory : public std::enable_shared_from_this<SharedMemory> {
 public:
  explicit SharedMemory(std::shared_ptr<Connection> connection, std::shared_ptr<Gpu> gpu = nullptr)
      : connection_(std::move(connection)), gpu_(std::move(gpu)) {}

  const std::shared_ptr<Connection>& connection() const { return connection_; }
  bool on_gpu() const { return gpu_ != nullptr; }

  // On the host it is false over TCP, on a dropped connection, and for a tensor so small that it is
  // better sent in its request.
  bool UsesSlot(size_t bytes) const;

  // These two may wait for the daemon. `bytes` is above 0.
  absl::StatusOr<SlotPtr> TakeSlot(size_t bytes);
  absl::StatusOr<Buffer> AllocateForCaller(size_t bytes);  // Zeroed. May outlive this object.

  // The tensor's place, if it lies, aligned, within one result of AllocateForCaller.
  std::optional<SharedRange> Find(const std::byte* data, const TensorSpec& spec) const;

 private:
  struct Segment {
    uint64_t id = 0;
    Buffer mapping;
  };

  absl::StatusOr<Segment> Allocate(size_t size, Gpu::User user);
  void Release(Segment segment);
  SlotPtr MakeSlot(SharedRange range) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FreeSlot(SharedRange range);
  void FreeForCaller(Segment segment);

  const std::shared_ptr<Connection> connection_;
  const std::shared_ptr<Gpu> gpu_;

  mutable absl::Mutex mutex_;
  SlotAllocator slots_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<uint64_t, Buffer> slabs_ ABSL_GUARDED_BY(mutex_);
  std::map<uintptr_t, SharedRange> callers_ ABSL_GUARDED_BY(mutex_);  // By address.
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_SHARED_MEMORY_H_
