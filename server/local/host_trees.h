#ifndef GRADKV_SERVER_LOCAL_HOST_TREES_H_
#define GRADKV_SERVER_LOCAL_HOST_TREES_H_

#include <memory>
#include <utility>
#include <vector>

#include "server/local/local_reducer.h"
#include "server/local/plan_cache.h"
#include "server/local/tree_executor.h"

namespace gradkv {

// One job's trees on host devices, for which a worker's host memory is its GPU's. It owns no thread
// or device, so it can be destroyed anywhere.
class HostTreeReducer final : public LocalReducer {
 public:
  HostTreeReducer(std::shared_ptr<PendingPlan> plan, std::vector<int> worker_gpus,
                  TreeExecutor& executor)
      : plan_(std::move(plan)), worker_gpus_(std::move(worker_gpus)), executor_(executor) {}

  void Run(LocalPass pass, Done done) override;

 private:
  const std::shared_ptr<PendingPlan> plan_;
  const std::vector<int> worker_gpus_;
  TreeExecutor& executor_;
};

// Runs the trees of a machine that this is not.
class HostTrees {
 public:
  HostTrees(const Machine& machine, ThreadPool& pool);

  // A worker has the GPU at its local rank, modulo their number.
  std::unique_ptr<LocalReducer> ForWorkers(const std::vector<int>& local_ranks);

 private:
  TreeExecutor executor_;
  PlanCache plans_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_HOST_TREES_H_
