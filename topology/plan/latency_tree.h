#ifndef GRADKV_TOPOLOGY_PLAN_LATENCY_TREE_H_
#define GRADKV_TOPOLOGY_PLAN_LATENCY_TREE_H_

#include <optional>

#include "topology/machine.h"
#include "topology/plan/tree.h"

namespace gradkv {

// Only the ratios mean anything.
int HopLatency(Route::Kind kind);

// The tree whose slowest path from the root has the least latency. Among equals it has the fewest
// hops, and prefers wide routes. Nothing if the routes do not connect the GPUs.
std::optional<Tree> LeastLatencyTree(const Machine& machine);

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_PLAN_LATENCY_TREE_H_
