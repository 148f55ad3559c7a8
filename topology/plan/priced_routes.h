#ifndef GRADKV_TOPOLOGY_PLAN_PRICED_ROUTES_H_
#define GRADKV_TOPOLOGY_PLAN_PRICED_ROUTES_H_

#include <optional>
#include <span>
#include <vector>

#include "topology/machine.h"
#include "topology/plan/tree.h"

namespace gradkv {

double CostOf(const Machine& machine, const Tree& tree, std::span<const double> prices);

// Finds cheap trees on a connected machine, at given prices for its resources.
class PricedRoutes {
 public:
  PricedRoutes(const Machine& machine, std::span<const double> prices);

  // A minimum spanning tree. Where prices tie, it stays close to `root`.
  Tree Cheapest(int root) const;

  // A cheap tree with no GPU more than `depth` hops from `root`. Finding the cheapest is NP-hard,
  // so this is a local search, which may also miss the only such tree.
  std::optional<Tree> CheapWithin(int root, int depth) const;

 private:
  struct Growth {
    std::vector<int> parents;
    std::vector<int> levels;  // A parent's is lower than its child's.
  };

  Growth Prim(int root) const;
  int CheapestAbove(int gpu, const std::vector<int>& levels) const;
  bool Relevel(int gpu, int depth, Growth& growth) const;

  int size_;
  double missing_ = 1;  // The cost of a pair with no route: more than any tree's.
  Grid<double> costs_;
};

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_PLAN_PRICED_ROUTES_H_
