#ifndef GRADKV_SERVER_LOCAL_LOCAL_BACK_END_H_
#define GRADKV_SERVER_LOCAL_LOCAL_BACK_END_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/local/local_reducer.h"
#include "server/local/thread_pool.h"
#include "topology/machine.h"

namespace gradkv {

// How this daemon reduces among its own workers. It owns the devices and their scratch memory,
// which all jobs share. It must outlive its reducers, and the pool must outlive it.
class LocalBackEnd {
 public:
  // With no topology, one SIMD pass on the CPU. With one, trees: on CUDA devices if CUDA finds all
  // of its GPUs, and otherwise on host devices.
  static absl::StatusOr<std::unique_ptr<LocalBackEnd>> Create(
      const std::optional<Machine>& topology, ThreadPool& pool);

  virtual ~LocalBackEnd() = default;

  // One line that says what Create() chose, and why.
  virtual std::string Describe() const = 0;

  // For one job's workers, in order of rank. GpuPlaces finds a worker's GPU from its local rank.
  // It is quick, because trees are planned on another thread. Not thread-safe.
  virtual absl::StatusOr<std::unique_ptr<LocalReducer>> ForWorkers(
      const std::vector<int>& local_ranks) = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_LOCAL_BACK_END_H_
