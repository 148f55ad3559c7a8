#include "topology/plan/priced_routes.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace gradkv {
namespace {

double CostOf(const Route& route, std::span<const double> prices) {
  double cost = 0;
  for (const int resource : route.resources) cost += prices[resource];
  return cost;
}

}  // namespace

double CostOf(const Machine& machine, const Tree& tree, std::span<const double> prices) {
  double cost = 0;
  for (const auto [parent, child] : tree.edges) {
    cost += CostOf(machine.routes[parent][child], prices);
  }
  return cost;
}

PricedRoutes::PricedRoutes(const Machine& machine, std::span<const double> prices)
    : size_(machine.size()), costs_(size_, std::vector<double>(size_)) {
  for (int a = 0; a < size_; ++a) {
    for (int b = 0; b < a; ++b) {
      missing_ += costs_[a][b] = costs_[b][a] = CostOf(machine.routes[a][b], prices);
    }
  }
  for (int a = 0; a < size_; ++a) {
    for (int b = 0; b < size_; ++b) {
      if (!machine.routes[a][b].exists()) costs_[a][b] = missing_;
    }
  }
}

Tree PricedRoutes::Cheapest(int root) const {
  return Tree::FromParents(Prim(root).parents).Centred();
}

// Once each GPU has a level, the best parent is just the cheapest GPU on a lower one. So the search
// is over levels.
std::optional<Tree> PricedRoutes::CheapWithin(int root, int depth) const {
  constexpr int kMostSweeps = 4;
  Growth growth = Prim(root);
  for (int& level : growth.levels) level = std::min(level, depth);
  for (int gpu = 0; gpu < size_; ++gpu) growth.parents[gpu] = CheapestAbove(gpu, growth.levels);
  bool moved = true;
  for (int sweep = 0; moved && sweep < kMostSweeps; ++sweep) {
    moved = false;
    for (int gpu = 0; gpu < size_; ++gpu) moved |= gpu != root && Relevel(gpu, depth, growth);
  }
  for (int gpu = 0; gpu < size_; ++gpu) {
    if (gpu != root && costs_[gpu][growth.parents[gpu]] == missing_) return std::nullopt;
  }
  return Tree::FromParents(growth.parents).Centred();
}

PricedRoutes::Growth PricedRoutes::Prim(int root) const {
  Growth growth{std::vector<int>(size_, -1), std::vector<int>(size_)};
  // Each GPU's best offer so far: its cost, and the level that it gives.
  std::vector offers(size_, std::pair(std::numeric_limits<double>::infinity(), 0));
  std::vector<char> joined(size_);
  for (int last = root; last >= 0;) {
    joined[last] = 1;
    growth.levels[last] = offers[last].second;
    int next = -1;
    for (int gpu = 0; gpu < size_; ++gpu) {
      if (joined[gpu] != 0) continue;
      if (const std::pair offer(costs_[last][gpu], growth.levels[last] + 1); offer < offers[gpu]) {
        offers[gpu] = offer;
        growth.parents[gpu] = last;
      }
      if (next < 0 || offers[gpu] < offers[next]) next = gpu;
    }
    last = next;
  }
  return growth;
}

int PricedRoutes::CheapestAbove(int gpu, const std::vector<int>& levels) const {
  const auto rank = [&](int parent) { return std::pair(costs_[gpu][parent], levels[parent]); };
  int best = -1;
  for (int other = 0; other < size_; ++other) {
    if (levels[other] < levels[gpu] && (best < 0 || rank(other) < rank(best))) best = other;
  }
  return best;
}

// Moves `gpu` to the level at which the whole tree is cheapest. False if it is there already.
bool PricedRoutes::Relevel(int gpu, int depth, Growth& growth) const {
  auto& [parents, levels] = growth;
  const int before = std::exchange(levels[gpu], depth);  // From there it is nobody's parent.
  // By level: the cheapest parent on it, and what the GPUs on it would save under `gpu`.
  std::vector<double> entry(depth + 1, missing_);
  std::vector<double> savings(depth + 1);
  for (int other = 0; other < size_; ++other) {
    if (other == gpu) continue;
    if (parents[other] == gpu) parents[other] = CheapestAbove(other, levels);
    entry[levels[other]] = std::min(entry[levels[other]], costs_[gpu][other]);
    if (parents[other] < 0) continue;
    savings[levels[other]] += std::max(0.0, costs_[other][parents[other]] - costs_[other][gpu]);
  }
  std::vector<double> totals(depth + 1);
  for (int level = 1; level <= depth; ++level) {
    totals[level] = entry[level - 1];
    entry[level] = std::min(entry[level], entry[level - 1]);
    for (int below = level + 1; below <= depth; ++below) totals[level] -= savings[below];
  }
  const auto best = std::min_element(totals.begin() + 1, totals.end());
  levels[gpu] = *best < totals[before] ? static_cast<int>(best - totals.begin()) : before;
  parents[gpu] = CheapestAbove(gpu, levels);
  for (int other = 0; other < size_; ++other) {
    if (levels[other] > levels[gpu] && costs_[other][gpu] < costs_[other][parents[other]]) {
      parents[other] = gpu;
    }
  }
  return levels[gpu] != before;
}

}  // namespace gradkv
