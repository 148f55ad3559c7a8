#include "topology/machine.h"

namespace gradkv {

Machine Machine::Subset(std::span<const int> places) const {
  Machine subset{.assumptions = assumptions};
  std::vector<int> kept_as(resources.size(), -1);
  for (const int from : places) {
    subset.gpus.push_back(gpus[from]);
    std::vector<Route>& row = subset.routes.emplace_back();
    for (const int to : places) {
      for (int& resource : row.emplace_back(routes[from][to]).resources) {
        if (kept_as[resource] < 0) {
          kept_as[resource] = static_cast<int>(subset.resources.size());
          subset.resources.push_back(resources[resource]);
        }
        resource = kept_as[resource];
      }
    }
  }
  return subset;
}

}  // namespace gradkv
