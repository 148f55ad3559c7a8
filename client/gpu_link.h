#ifndef GRADKV_CLIENT_GPU_LINK_H_
#define GRADKV_CLIENT_GPU_LINK_H_

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/connection.h"
#include "client/gpu/gpu.h"
#include "client/shared_memory.h"

namespace gradkv::client {

// An event that the daemon can wait for.
struct SharedEvent {
  uint64_t id = 0;
  Gpu::Event event;
};
using SharedEventPtr = std::shared_ptr<const SharedEvent>;  // It is free again with the last one.

// What one connection shares with its daemon on one GPU, by CUDA IPC. Thread-safe.
class GpuLink : public std::enable_shared_from_this<GpuLink> {
 public:
  // Tries both kinds of handle, unless the GPU is too full for that.
  static absl::StatusOr<std::shared_ptr<GpuLink>> Open(std::shared_ptr<Connection> connection,
                                                       std::shared_ptr<Gpu> gpu);

  const Gpu& gpu() const { return *gpu_; }
  SharedMemory& memory() const { return *memory_; }

  // Waits for the daemon if all events are in use.
  absl::StatusOr<SharedEventPtr> TakeEvent();

  // For a call that failed. If its event is still ahead, that and the slot, which may be null, are
  // set aside until it is reached. If it never is, they and this link are never freed.
  void Abandon(SharedEventPtr event, SlotPtr slot);

  void DropEvents();

 private:
  GpuLink(std::shared_ptr<Connection> connection, std::shared_ptr<Gpu> gpu);

  absl::StatusOr<SharedEvent> IdleOrNewEvent();
  void FreeAbandoned();

  const std::shared_ptr<Connection> connection_;
  const std::shared_ptr<Gpu> gpu_;
  const std::shared_ptr<SharedMemory> memory_;

  absl::Mutex mutex_;
  std::vector<SharedEvent> idle_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::pair<SharedEventPtr, SlotPtr>> abandoned_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_GPU_LINK_H_
