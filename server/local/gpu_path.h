#ifndef GRADKV_SERVER_LOCAL_GPU_PATH_H_
#define GRADKV_SERVER_LOCAL_GPU_PATH_H_

#include <memory>
#include <string>
#include <vector>

#include "server/local/contest.h"
#include "server/local/gpu_layout.h"
#include "server/local/local_options.h"
#include "server/local/local_reducer.h"
#include "server/local/nccl_executor.h"
#include "server/local/plan_cache.h"
#include "server/local/tree_executor.h"

namespace gradkv {

// Runs the passes that touch device memory, on trees or with NCCL. A pass uses only the GPUs that
// it has memory on. Thread-safe.
class GpuPath {
 public:
  // The options and the pool must outlive it.
  GpuPath(GpuLayout layout, const LocalOptions& options, ThreadPool& pool);

  const GpuLayout& layout() const { return layout_; }
  std::string Describe() const;

  // Takes now what trees need on the card, since its worker may fill it later. It may block.
  absl::Status Reserve(int card);

  std::unique_ptr<LocalReducer> ForWorkers(const std::vector<int>& local_ranks);

 private:
  class Reducer;

  absl::Status OpenNccl();

  const GpuLayout layout_;
  const LocalOptions& options_;
  TreeExecutor trees_;
  PlanCache plans_;
  std::unique_ptr<NcclExecutor> nccl_;  // Null unless it is wanted and possible.
  std::unique_ptr<Contest> contest_;    // Likewise.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_GPU_PATH_H_
