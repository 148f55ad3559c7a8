#include "topology/plan/plan.h"

namespace gradkv {

std::vector<double> Loads(const Machine& machine, std::span<const SharedTree> trees) {
  std::vector<double> loads(machine.resources.size());
  for (const auto& [tree, share] : trees) {
    for (const auto [parent, child] : tree.edges) {
      for (const int resource : machine.routes[parent][child].resources) loads[resource] += share;
    }
  }
  return loads;
}

bool IsBottleneck(const Machine& machine, const TreePlan& plan, size_t resource) {
  return plan.prices[resource] * machine.resources[resource].gbs > 1e-6 * plan.bound_gbs;
}

}  // namespace gradkv
