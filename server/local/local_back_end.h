#ifndef GRADKV_SERVER_LOCAL_LOCAL_BACK_END_H_
#define GRADKV_SERVER_LOCAL_LOCAL_BACK_END_H_

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "device/cuda_export.h"
#include "server/local/local_options.h"
#include "server/local/local_reducer.h"
#include "server/local/thread_pool.h"
#include "tensor/buffer.h"

namespace gradkv {

// Device memory for a worker to open. Buffer::gpu() is CUDA's number for its GPU.
struct ExportedBuffer {
  Buffer memory;
  std::string handle;
};

// How this daemon reduces among its own workers. It owns the devices and their scratch memory,
// which all jobs share. It must outlive its reducers and what it exports, and the pool must outlive
// it.
class LocalBackEnd {
 public:
  template <typename T>
  using Then = absl::AnyInvocable<void(absl::StatusOr<T>) &&>;

  // Host memory takes one SIMD pass on the CPU, and device memory trees or NCCL. By default CUDA is
  // left alone until a worker asks for device memory. With a topology whose GPUs CUDA does not
  // find, host memory takes its trees, on host devices.
  static absl::StatusOr<std::unique_ptr<LocalBackEnd>> Create(LocalOptions options,
                                                              ThreadPool& pool);

  virtual ~LocalBackEnd() = default;

  // One line that says what is in use, and why.
  virtual std::string Describe() const = 0;

  // For one job's workers, in order of rank. With none, it serves passes that have no inputs. It is
  // quick, because trees are planned on another thread.
  virtual absl::StatusOr<std::unique_ptr<LocalReducer>> ForWorkers(
      const std::vector<int>& local_ranks) = 0;

  // These return at once, and `then` runs on any thread. What it gets can be dropped on any thread
  // without blocking. FailedPrecondition if nothing can be shared on the GPU with that UUID.
  virtual void ExportMemory(std::string uuid, size_t bytes, Then<ExportedBuffer> then) = 0;
  virtual void ExportEvent(std::string uuid, Then<std::shared_ptr<const ExportedEvent>> then) = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_LOCAL_BACK_END_H_
