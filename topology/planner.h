#ifndef GRADKV_TOPOLOGY_PLANNER_H_
#define GRADKV_TOPOLOGY_PLANNER_H_

#include <span>
#include <vector>

#include "topology/link_matrix.h"

namespace gradkv {

// A spanning tree of some GPUs, which keep their numbers from the link matrix.
struct Tree {
  struct Edge {
    int parent;
    int child;

    bool operator==(const Edge&) const = default;
  };

  int root = 0;
  std::vector<Edge> edges;  // From the top down: a GPU is a child before it is a parent.

  bool operator==(const Tree&) const = default;
};

struct TreePlan {
  // One per root, in order of GPU. Each has the widest possible narrowest link, and the least depth
  // that allows. Where that leaves a choice, it takes the links that the others load least.
  std::vector<Tree> wide;

  // The least depth over direct links of any width.
  Tree shallow;

  bool operator==(const TreePlan&) const = default;
};

// A pure function of the matrix and the set `gpus`, which is not empty and may have repeats. Where
// direct links split the set into islands, every tree enters each other island once, from its root.
TreePlan PlanTrees(const LinkMatrix& links, std::span<const int> gpus);

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_PLANNER_H_
