#ifndef GRADKV_SERVER_LOCAL_TREE_REDUCER_H_
#define GRADKV_SERVER_LOCAL_TREE_REDUCER_H_

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "server/local/local_pass.h"
#include "server/local/local_reducer.h"
#include "server/local/pending_plan.h"
#include "server/local/tree_executor.h"
#include "topology/plan/plan.h"

namespace gradkv {

// A tensor of one chunk takes the small tree. Of a larger one, each tree gets its share to within
// one chunk, and the trees take turns, so that the chunks in flight are spread over them.
const Tree& TreeForChunk(const TreePlan& plan, size_t chunk, size_t chunk_count);

// One job's trees. Passes wait for the plan, and fail if it does. It owns no thread or device, so
// it can be destroyed anywhere.
class TreeReducer final : public LocalReducer {
 public:
  TreeReducer(std::shared_ptr<PendingPlan> plan, std::vector<int> worker_gpus,
              TreeExecutor& executor)
      : plan_(std::move(plan)), worker_gpus_(std::move(worker_gpus)), executor_(executor) {}

  void Run(LocalPass pass, Done done) override;

 private:
  const std::shared_ptr<PendingPlan> plan_;
  const std::vector<int> worker_gpus_;
  TreeExecutor& executor_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_TREE_REDUCER_H_
