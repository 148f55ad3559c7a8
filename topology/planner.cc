#include "topology/planner.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <set>
#include <utility>

#include "absl/log/check.h"

namespace gradkv {
namespace {

// Indexed by position among the planned GPUs, as is everything here until Renumber().
template <typename T>
using Table = std::vector<std::vector<T>>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kUnreachable = std::numeric_limits<int>::max() / 2;

// Floyd and Warshall's closure. `relax` is given a path's value and those of a detour's two legs.
template <typename T, typename Relax>
Table<T> BestPaths(Table<T> paths, Relax relax) {
  for (size_t via = 0; via < paths.size(); ++via) {
    for (std::vector<T>& from : paths) {
      const T first_leg = from[via];
      for (size_t to = 0; to < paths.size(); ++to) {
        from[to] = relax(from[to], first_leg, paths[via][to]);
      }
    }
  }
  return paths;
}

// Drops the links that are narrower than their island needs to stay connected.
Table<double> WideLinks(Table<double> widths) {
  const Table<double> widest = BestPaths(
      widths, [](double path, double a, double b) { return std::max(path, std::min(a, b)); });
  for (size_t gpu = 0; gpu < widths.size(); ++gpu) {
    double bottleneck = kInfinity;
    for (const double path : widest[gpu]) {
      if (path > 0) bottleneck = std::min(bottleneck, path);
    }
    std::ranges::replace_if(widths[gpu], [&](double width) { return width < bottleneck; }, 0);
  }
  return widths;
}

Table<int> CountHops(const Table<double>& widths) {
  Table<int> hops(widths.size());
  for (size_t gpu = 0; gpu < widths.size(); ++gpu) {
    for (const double width : widths[gpu]) hops[gpu].push_back(width > 0 ? 1 : kUnreachable);
    hops[gpu][gpu] = 0;
  }
  return BestPaths(std::move(hops), [](int path, int a, int b) { return std::min(path, a + b); });
}

// Grows shortest-path trees, and counts how many of them use each link.
class TreeGrower {
 public:
  explicit TreeGrower(Table<double> widths)
      : size_(static_cast<int>(widths.size())),
        widths_(std::move(widths)),
        hops_(CountHops(widths_)),
        reach_(size_),
        load_(size_, std::vector<int>(size_)) {
    for (int gpu = 0; gpu < size_; ++gpu) {
      for (const int hops : hops_[gpu]) {
        if (hops != kUnreachable) reach_[gpu] = std::max(reach_[gpu], hops);
      }
    }
  }

  Tree Grow(int root) {
    Tree tree{.root = root};
    GrowIsland(root, tree);
    for (int gpu = 0; gpu < size_; ++gpu) {
      if (Connected(root, gpu) || !FirstOfIsland(gpu)) continue;
      const int entry = Entry(root, gpu);
      AddEdge({root, entry}, tree);
      GrowIsland(entry, tree);
    }
    return tree;
  }

  void Forget(const Tree& tree) {
    for (const Tree::Edge& edge : tree.edges) Load(edge, -1);
  }

 private:
  bool Connected(int a, int b) const { return hops_[a][b] != kUnreachable; }

  bool FirstOfIsland(int gpu) const {
    return std::all_of(hops_[gpu].begin(), hops_[gpu].begin() + gpu,
                       [](int hops) { return hops == kUnreachable; });
  }

  // Where to enter the island whose first GPU is `first`: at its centre.
  int Entry(int root, int first) const {
    const auto cost = [&](int gpu) { return std::pair(reach_[gpu], load_[root][gpu]); };
    int best = first;
    for (int gpu = first; gpu < size_; ++gpu) {
      if (Connected(first, gpu) && cost(gpu) < cost(best)) best = gpu;
    }
    return best;
  }

  void GrowIsland(int top, Tree& tree) {
    for (int depth = 1; depth <= reach_[top]; ++depth) {
      for (int gpu = 0; gpu < size_; ++gpu) {
        if (hops_[top][gpu] == depth) AddEdge({Parent(top, gpu), gpu}, tree);
      }
    }
  }

  // Of the neighbours one hop nearer to `top`, the one whose link would be least busy.
  int Parent(int top, int child) const {
    const auto cost = [&](int gpu) { return (load_[child][gpu] + 1) / widths_[child][gpu]; };
    int best = -1;
    for (int gpu = 0; gpu < size_; ++gpu) {
      if (hops_[child][gpu] != 1 || hops_[top][gpu] != hops_[top][child] - 1) continue;
      if (best < 0 || cost(gpu) < cost(best)) best = gpu;
    }
    return best;
  }

  void AddEdge(Tree::Edge edge, Tree& tree) {
    tree.edges.push_back(edge);
    Load(edge, 1);
  }

  // A tree uses a link in both directions: up to reduce, down to broadcast.
  void Load(Tree::Edge edge, int trees) {
    load_[edge.parent][edge.child] += trees;
    load_[edge.child][edge.parent] += trees;
  }

  int size_;
  Table<double> widths_;
  Table<int> hops_;
  std::vector<int> reach_;  // Hops to the farthest GPU of the same island.
  Table<int> load_;
};

std::vector<Tree> WideTrees(const Table<double>& widths) {
  TreeGrower grower(WideLinks(widths));
  std::vector<Tree> trees(widths.size());
  // Only in a second sweep does each tree see the load of all the others.
  for (int sweep = 0; sweep < 2; ++sweep) {
    for (int root = 0; Tree& tree : trees) {
      grower.Forget(tree);
      tree = grower.Grow(root++);
    }
  }
  return trees;
}

// Least for the shallowest tree, and among those for the one with the widest direct links.
std::pair<int, double> LatencyRank(const Tree& tree, const Table<double>& widths) {
  std::vector<int> depth(widths.size());
  double narrowest = kInfinity;
  for (const auto [parent, child] : tree.edges) {
    depth[child] = depth[parent] + 1;
    if (widths[parent][child] > 0) narrowest = std::min(narrowest, widths[parent][child]);
  }
  return {std::ranges::max(depth), -narrowest};
}

Tree ShallowTree(const Table<double>& widths) {
  TreeGrower grower(widths);
  std::vector<Tree> trees(widths.size());
  for (int root = 0; Tree& tree : trees) {
    tree = grower.Grow(root++);
    grower.Forget(tree);
  }
  return std::ranges::min(trees, {}, [&](const Tree& tree) { return LatencyRank(tree, widths); });
}

void Renumber(const std::vector<int>& gpus, Tree& tree) {
  tree.root = gpus[tree.root];
  for (Tree::Edge& edge : tree.edges) edge = {gpus[edge.parent], gpus[edge.child]};
}

}  // namespace

TreePlan PlanTrees(const LinkMatrix& links, std::span<const int> gpus) {
  const std::set<int> distinct(gpus.begin(), gpus.end());
  const std::vector<int> sorted(distinct.begin(), distinct.end());
  CHECK(!sorted.empty() && sorted.front() >= 0 && sorted.back() < links.size());
  Table<double> widths;
  for (const int from : sorted) {
    std::vector<double>& row = widths.emplace_back();
    for (const int to : sorted) row.push_back(links.width(from, to));
  }
  TreePlan plan{WideTrees(widths), ShallowTree(widths)};
  for (Tree& tree : plan.wide) Renumber(sorted, tree);
  Renumber(sorted, plan.shallow);
  return plan;
}

}  // namespace gradkv
