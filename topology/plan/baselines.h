#ifndef GRADKV_TOPOLOGY_PLAN_BASELINES_H_
#define GRADKV_TOPOLOGY_PLAN_BASELINES_H_

// Simpler schedules, to compare a plan with. With shared resources the best of each is NP-hard to
// find, so these are the best that a bounded search finds. Both take two or more connected GPUs.

#include "topology/machine.h"
#include "topology/plan/tree.h"

namespace gradkv {

// Exact where no two pairs share a resource.
Tree SingleTree(const Machine& machine);
double SingleTreeGbs(const Machine& machine);

// One ring that runs in both directions, or 0 if none is found. Exact up to 9 GPUs.
double RingGbs(const Machine& machine);

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_PLAN_BASELINES_H_
