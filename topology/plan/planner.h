#ifndef GRADKV_TOPOLOGY_PLAN_PLANNER_H_
#define GRADKV_TOPOLOGY_PLAN_PLANNER_H_

#include "topology/machine.h"
#include "topology/plan/plan.h"

namespace gradkv {

// A pure function. Its effort is limited, so on a large and irregular mesh the rate may stay below
// the bound; the plan is valid all the same.
TreePlan MakePlan(const Machine& machine);

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_PLAN_PLANNER_H_
