#ifndef GRADKV_TOPOLOGY_PLAN_CHECKER_H_
#define GRADKV_TOPOLOGY_PLAN_CHECKER_H_

#include "absl/status/status.h"
#include "topology/machine.h"
#include "topology/plan/plan.h"

namespace gradkv {

// Verifies that every tree spans the GPUs over routes that exist, that the loads at the plan's rate
// fit every resource, and that the prices prove its bound. It calls none of the planner's code.
// Internal, with the first flaw, otherwise.
absl::Status CheckPlan(const Machine& machine, const TreePlan& plan);

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_PLAN_CHECKER_H_
