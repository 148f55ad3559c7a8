#include "server/local/local_back_end.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "device/cuda_device.h"
#include "device/host_device.h"
#include "server/local/cpu_reducer.h"
#include "server/local/tree_executor.h"
#include "server/local/tree_reducer.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

class CpuBackEnd final : public LocalBackEnd {
 public:
  explicit CpuBackEnd(ThreadPool& pool) : pool_(pool) {}

  std::string Describe() const override {
    return "one SIMD pass on the CPU, since no topology is given";
  }

  absl::StatusOr<std::unique_ptr<LocalReducer>> ForWorkers(
      const std::vector<int>& /*local_ranks*/) override {
    return std::make_unique<CpuReducer>(pool_);
  }

 private:
  ThreadPool& pool_;
};

class TreeBackEnd final : public LocalBackEnd {
 public:
  TreeBackEnd(LinkMatrix links, Devices devices, std::string description, ThreadPool& pool)
      : links_(std::move(links)),
        description_(std::move(description)),
        executor_(std::move(devices), pool) {}

  std::string Describe() const override { return description_; }

  absl::StatusOr<std::unique_ptr<LocalReducer>> ForWorkers(
      const std::vector<int>& local_ranks) override {
    std::vector<int> gpus;
    for (const int local_rank : local_ranks) {
      if (local_rank < 0) {
        return absl::InvalidArgumentError(absl::StrCat("local rank ", local_rank, " is negative"));
      }
      gpus.push_back(local_rank % links_.size());
    }
    // A helper has no workers, but may still run a pass from `source` to `result`.
    if (gpus.empty()) gpus.push_back(0);
    return std::make_unique<TreeReducer>(links_, std::move(gpus), executor_);
  }

 private:
  LinkMatrix links_;
  std::string description_;
  TreeExecutor executor_;
};

std::string WhyNotCuda(const absl::StatusOr<int>& gpus) {
  if (!gpus.ok()) return absl::StrCat("CUDA finds no GPU (", gpus.status().message(), ")");
  return absl::StrCat("CUDA finds only ", *gpus, " of the topology's GPUs");
}

}  // namespace

absl::StatusOr<std::unique_ptr<LocalBackEnd>> LocalBackEnd::Create(
    const std::optional<LinkMatrix>& topology, ThreadPool& pool) {
  if (!topology) return std::make_unique<CpuBackEnd>(pool);
  const int size = topology->size();
  const absl::StatusOr<int> gpus = CountCudaDevices();
  Devices devices;
  std::string kind;
  if (gpus.ok() && *gpus >= size) {
    GRADKV_ASSIGN_OR_RETURN(devices, OpenCudaDevices(size));
    kind = "CUDA devices, one for each GPU of the topology";
  } else {
    for (int gpu = 0; gpu < size; ++gpu) devices.push_back(MakeHostDevice());
    kind = absl::StrCat("host devices, since ", WhyNotCuda(gpus));
  }
  return std::make_unique<TreeBackEnd>(*topology, std::move(devices),
                                       absl::StrCat("trees on ", size, " ", kind), pool);
}

}  // namespace gradkv
