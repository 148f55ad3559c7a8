#ifndef GRADKV_TOPOLOGY_PLAN_TREE_H_
#define GRADKV_TOPOLOGY_PLAN_TREE_H_

#include <span>
#include <vector>

#include "topology/machine.h"

namespace gradkv {

// Values are added on the way up a tree, and the total is copied down it.
struct Tree {
  struct Edge {
    int parent;
    int child;

    auto operator<=>(const Edge&) const = default;
  };

  // `parents` has each GPU's parent, and -1 for the root.
  static Tree FromParents(std::span<const int> parents);

  // The same links, hanging from the GPU that gives the least depth.
  Tree Centred() const;

  int Depth() const;

  int root = 0;
  std::vector<Edge> edges;  // From the top down: a GPU is a child before it is a parent.

  auto operator<=>(const Tree&) const = default;
};

// By resource: the bytes that cross it each way when one byte goes up these edges and down again.
std::vector<double> Loads(const Machine& machine, std::span<const Tree::Edge> edges);

// The tensor GB/s at which `loads`, which are not all 0, fill the first resource.
double RateOf(const Machine& machine, std::span<const double> loads);

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_PLAN_TREE_H_
