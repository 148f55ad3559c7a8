#ifndef GRADKV_CLIENT_PLACES_H_
#define GRADKV_CLIENT_PLACES_H_

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/gpu/gpu.h"
#include "client/gpu_link.h"
#include "client/session.h"
#include "client/shared_memory.h"

namespace gradkv::client {

// Where one session's tensors can lie: the host, and the GPUs that it has used. What is
// shared with the daemon belongs to one connection, and is made anew for the next. Thread-safe.
class Places {
 public:
  struct OnGpu {
    std::shared_ptr<Gpu> gpu;
    std::shared_ptr<GpuLink> link;  // Null if tensors have to go through the host.
    std::shared_ptr<Connection> connection;
  };
  using OnGpuPtr = std::shared_ptr<const OnGpu>;

  explicit Places(std::shared_ptr<Session> session) : session_(std::move(session)) {}

  std::shared_ptr<SharedMemory> Host();

  // A connection's first use of a GPU waits for the daemon.
  absl::StatusOr<OnGpuPtr> Use(int ordinal);

  // Zeroed, and shared with the daemon if possible. May outlive this object.
  absl::StatusOr<Buffer> AllocateForCaller(size_t bytes, std::optional<int> gpu);

  // Only the first call says anything.
  void WarnOfStaging(const Gpu& gpu, const absl::Status& cause);

  void DropEvents();

 private:
  const std::shared_ptr<Session> session_;
  std::atomic<bool> warned_ = false;

  absl::Mutex host_mutex_;
  std::shared_ptr<SharedMemory> host_ ABSL_GUARDED_BY(host_mutex_);

  absl::Mutex mutex_;  // Held while waiting for the daemon, so not for the stream's thread.
  std::map<int, OnGpuPtr> gpus_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_PLACES_H_
