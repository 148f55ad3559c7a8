#include "server/local/pending_plan.h"

#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tensor/status_macros.h"
#include "topology/plan/checker.h"
#include "topology/plan/planner.h"

namespace gradkv {

absl::StatusOr<TreePlan> PlanForGpus(const Machine& machine, const std::vector<int>& gpus) {
  const Machine subset = machine.Subset(gpus);
  TreePlan plan = MakePlan(subset);
  GRADKV_RETURN_IF_ERROR(CheckPlan(subset, plan));
  if (!plan.small_tree) {
    std::string message = "--pcie-gbs is 0, but NVLink alone does not connect GPUs";
    for (const Machine::Gpu& gpu : subset.gpus) absl::StrAppend(&message, " ", gpu.number);
    return absl::FailedPreconditionError(message);
  }
  const auto renumber = [&](Tree& tree) {
    tree.root = gpus[tree.root];
    for (Tree::Edge& edge : tree.edges) edge = {gpus[edge.parent], gpus[edge.child]};
  };
  for (SharedTree& each : plan.trees) renumber(each.tree);
  renumber(*plan.small_tree);
  return plan;
}

void PendingPlan::Set(absl::StatusOr<TreePlan> plan) {
  std::vector<User> users;
  {
    const absl::MutexLock lock(mutex_);
    plan_ = std::move(plan);
    users.swap(waiting_);
  }
  for (User& user : users) std::move(user)(*plan_);
}

void PendingPlan::Use(User user) {
  {
    const absl::MutexLock lock(mutex_);
    if (!plan_) return waiting_.push_back(std::move(user));
  }
  std::move(user)(*plan_);
}

}  // namespace gradkv
