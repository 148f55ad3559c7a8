#ifndef GRADKV_SERVER_LOCAL_TREE_REDUCER_H_
#define GRADKV_SERVER_LOCAL_TREE_REDUCER_H_

#include <utility>
#include <vector>

#include "server/local/local_pass.h"
#include "server/local/local_reducer.h"
#include "server/local/tree_executor.h"
#include "topology/link_matrix.h"
#include "topology/planner.h"

namespace gradkv {

// One job's trees. It owns no thread or device, so it can be destroyed anywhere.
class TreeReducer final : public LocalReducer {
 public:
  TreeReducer(const LinkMatrix& links, std::vector<int> worker_gpus, TreeExecutor& executor)
      : worker_gpus_(std::move(worker_gpus)),
        plan_(PlanTrees(links, worker_gpus_)),
        executor_(executor) {}

  void Run(LocalPass pass, Done done) override {
    const Tree& tree =
        pass.chunk_count == 1 ? plan_.shallow : plan_.wide[pass.chunk % plan_.wide.size()];
    executor_.Run(std::move(pass), {&tree, worker_gpus_}, std::move(done));
  }

 private:
  const std::vector<int> worker_gpus_;
  const TreePlan plan_;
  TreeExecutor& executor_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_TREE_REDUCER_H_
