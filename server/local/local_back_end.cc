#include "server/local/local_back_end.h"

#include <cstdlib>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "device/cuda_device.h"
#include "device/host_device.h"
#include "server/local/cpu_reducer.h"
#include "server/local/pending_plan.h"
#include "server/local/tree_executor.h"
#include "server/local/tree_reducer.h"
#include "tensor/status_macros.h"
#include "topology/live/match.h"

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
  TreeBackEnd(Machine machine, GpuPlaces places, Devices devices, std::string description,
              ThreadPool& pool)
      : machine_(std::move(machine)),
        places_(std::move(places)),
        description_(std::move(description)),
        executor_(std::move(devices), pool) {}

  std::string Describe() const override { return description_; }

  absl::StatusOr<std::unique_ptr<LocalReducer>> ForWorkers(
      const std::vector<int>& local_ranks) override {
    std::vector<int> gpus;
    for (const int local_rank : local_ranks) {
      GRADKV_ASSIGN_OR_RETURN(const int place, places_.Find(local_rank));
      gpus.push_back(place);
    }
    // A helper has no workers, but may still run a pass from `source` to `result`.
    if (gpus.empty()) gpus.push_back(0);
    return std::make_unique<TreeReducer>(PlanFor({gpus.begin(), gpus.end()}), gpus, executor_);
  }

 private:
  std::shared_ptr<PendingPlan> PlanFor(const std::set<int>& gpus) {
    constexpr size_t kMostPlans = 256;
    if (const auto known = plans_.find(gpus); known != plans_.end()) return known->second;
    if (plans_.size() == kMostPlans) plans_.clear();
    auto plan = plans_[gpus] = std::make_shared<PendingPlan>();
    planner_.Submit(
        [this, plan, gpus] { plan->Set(PlanForGpus(machine_, {gpus.begin(), gpus.end()})); });
    return plan;
  }

  const Machine machine_;
  const GpuPlaces places_;
  std::string description_;
  TreeExecutor executor_;
  std::map<std::set<int>, std::shared_ptr<PendingPlan>> plans_;
  ThreadPool planner_{1};  // Of its own, so that planning holds up no other job's passes.
};

absl::StatusOr<std::vector<int>> FindInCuda(const Machine& machine) {
  GRADKV_ASSIGN_OR_RETURN(const std::vector<CudaGpu> gpus, ListCudaGpus());
  return MatchCudaGpus(machine, gpus);
}

}  // namespace

absl::StatusOr<std::unique_ptr<LocalBackEnd>> LocalBackEnd::Create(
    const std::optional<Machine>& topology, ThreadPool& pool) {
  if (!topology) return std::make_unique<CpuBackEnd>(pool);
  const int size = topology->size();
  GpuPlaces places(size);
  Devices devices;
  std::string kind;
  if (const absl::StatusOr<std::vector<int>> gpus = FindInCuda(*topology); gpus.ok()) {
    GRADKV_ASSIGN_OR_RETURN(devices, OpenCudaDevices(*gpus));
    if (const char* mask = std::getenv("CUDA_VISIBLE_DEVICES")) places = GpuPlaces(*gpus, mask);
    kind = "CUDA devices, one for each GPU of the topology";
  } else {
    for (int gpu = 0; gpu < size; ++gpu) devices.push_back(MakeHostDevice());
    kind = absl::StrCat("host devices, since ", gpus.status().message());
  }
  return std::make_unique<TreeBackEnd>(*topology, std::move(places), std::move(devices),
                                       absl::StrCat("trees on ", size, " ", kind), pool);
}

}  // namespace gradkv
