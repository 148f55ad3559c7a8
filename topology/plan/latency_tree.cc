#include "topology/plan/latency_tree.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

namespace gradkv {
namespace {

constexpr int kUnreached = std::numeric_limits<int>::max();

struct Path {
  int latency = kUnreached;
  int hops = 0;
  double slowness = 0;  // The sum over its resources of 1 / capacity.

  auto operator<=>(const Path&) const = default;
};

Path Extend(Path path, const Machine& machine, const Route& route) {
  path.latency += HopLatency(route.kind);
  ++path.hops;
  for (const int resource : route.resources) path.slowness += 1 / machine.resources[resource].gbs;
  return path;
}

// By Dijkstra's algorithm: the slowest of the shortest paths, and each GPU's parent.
std::pair<Path, std::vector<int>> ShortestPaths(const Machine& machine, int root) {
  std::vector<Path> paths(machine.size());
  std::vector<int> parents(machine.size(), -1);
  std::vector<bool> settled(machine.size());
  paths[root].latency = 0;
  for (int from = root; from >= 0 && paths[from].latency != kUnreached;) {
    settled[from] = true;
    int nearest = -1;
    for (int to = 0; to < machine.size(); ++to) {
      if (settled[to]) continue;
      const Route& route = machine.routes[from][to];
      if (const Path path = Extend(paths[from], machine, route);
          route.exists() && path < paths[to]) {
        paths[to] = path;
        parents[to] = from;
      }
      if (nearest < 0 || paths[to] < paths[nearest]) nearest = to;
    }
    from = nearest;
  }
  return {std::ranges::max(paths), std::move(parents)};
}

}  // namespace

int HopLatency(Route::Kind kind) {
  if (kind == Route::Kind::kNvLink) return 2;
  return kind == Route::Kind::kPcie ? 3 : 6;  // Through host memory, it is two PCIe copies.
}

std::optional<Tree> LeastLatencyTree(const Machine& machine) {
  auto best = ShortestPaths(machine, 0);
  if (best.first.latency == kUnreached) return std::nullopt;
  for (int root = 1; root < machine.size(); ++root) {
    auto other = ShortestPaths(machine, root);
    if (other.first < best.first) best = std::move(other);
  }
  return Tree::FromParents(best.second);
}

}  // namespace gradkv
