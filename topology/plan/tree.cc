#include "topology/plan/tree.h"

#include <algorithm>
#include <cstddef>

namespace gradkv {
namespace {

Tree Hang(const Grid<int>& neighbours, int root) {
  Tree tree{.root = root};
  const auto add_children = [&](Tree::Edge above) {
    for (const int next : neighbours[above.child]) {
      if (next != above.parent) tree.edges.push_back({above.child, next});
    }
  };
  add_children({-1, root});
  for (size_t next = 0; next < tree.edges.size();) add_children(tree.edges[next++]);
  return tree;
}

}  // namespace

Tree Tree::FromParents(std::span<const int> parents) {
  Grid<int> children(parents.size());
  int root = 0;
  for (int gpu = 0; const int parent : parents) {
    if (parent < 0) root = gpu;
    if (parent >= 0) children[parent].push_back(gpu);
    ++gpu;
  }
  return Hang(children, root);
}

// The middle of a longest path, which starts at a GPU that is farthest from any other one.
Tree Tree::Centred() const {
  if (edges.empty()) return *this;
  Grid<int> neighbours(edges.size() + 1);
  for (const auto [parent, child] : edges) {
    neighbours[parent].push_back(child);
    neighbours[child].push_back(parent);
  }
  for (std::vector<int>& gpus : neighbours) std::ranges::sort(gpus);
  const Tree longest = Hang(neighbours, Hang(neighbours, 0).edges.back().child);
  std::vector<int> parents(neighbours.size());
  for (const auto [parent, child] : longest.edges) parents[child] = parent;
  int middle = longest.edges.back().child;
  for (int steps = longest.Depth() / 2; steps > 0; --steps) middle = parents[middle];
  return Hang(neighbours, middle);
}

int Tree::Depth() const {
  std::vector<int> depths(edges.size() + 1);
  for (const auto [parent, child] : edges) depths[child] = depths[parent] + 1;
  return std::ranges::max(depths);
}

std::vector<double> Loads(const Machine& machine, std::span<const Tree::Edge> edges) {
  std::vector<double> loads(machine.resources.size());
  for (const auto [parent, child] : edges) {
    for (const int resource : machine.routes[parent][child].resources) ++loads[resource];
  }
  return loads;
}

double RateOf(const Machine& machine, std::span<const double> loads) {
  double seconds = 0;
  for (size_t i = 0; i < loads.size(); ++i) {
    seconds = std::max(seconds, loads[i] / machine.resources[i].gbs);
  }
  return 1 / seconds;
}

}  // namespace gradkv
