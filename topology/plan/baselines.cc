#include "topology/plan/baselines.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <tuple>
#include <utility>
#include <vector>

#include "topology/plan/tree.h"

namespace gradkv {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The loads of a growing set of links.
class Traffic {
 public:
  explicit Traffic(const Machine& machine) : machine_(machine), loads_(machine.resources.size()) {}

  void Add(int a, int b, double bytes) {
    for (const int resource : machine_.routes[a][b].resources) loads_[resource] += bytes;
  }

  // With one more link: the seconds per GB on the busiest resource of its route, and on all of
  // them.
  std::pair<double, double> TimeWith(int a, int b) {
    if (!machine_.routes[a][b].exists()) return {kInfinity, kInfinity};
    double most = 0;
    double total = 0;
    Add(a, b, 1);
    for (const int resource : machine_.routes[a][b].resources) {
      const double seconds = loads_[resource] / machine_.resources[resource].gbs;
      most = std::max(most, seconds);
      total += seconds;
    }
    Add(a, b, -1);
    return {most, total};
  }

 private:
  const Machine& machine_;
  std::vector<double> loads_;
};

// Prim's algorithm, with each link's cost taken at the loads so far.
Tree GreedyTree(const Machine& machine, int root) {
  std::vector<int> parents(machine.size(), -1);
  Traffic traffic(machine);
  std::vector<int> inside = {root};
  std::vector<int> outside;
  for (int gpu = 0; gpu < machine.size(); ++gpu) {
    if (gpu != root) outside.push_back(gpu);
  }
  while (!outside.empty()) {
    std::tuple best(std::pair(kInfinity, kInfinity), 0, 0);
    for (const int a : inside) {
      for (const int b : outside) best = std::min(best, {traffic.TimeWith(a, b), a, b});
    }
    const auto [time, parent, child] = best;
    traffic.Add(parent, child, 1);
    parents[child] = parent;
    inside.push_back(child);
    std::erase(outside, child);
  }
  return Tree::FromParents(parents).Centred();
}

double GbsOf(const Machine& machine, const Tree& tree) {
  return RateOf(machine, Loads(machine, tree.edges));
}

// Branch and bound over cycles from GPU 0, least busy link first.
class RingSearch {
 public:
  explicit RingSearch(const Machine& machine)
      : size_(machine.size()), traffic_(machine), visited_(size_) {}

  // The seconds per GB on the busiest resource of the best cycle.
  double Run() {
    Visit(0, 1, 0);
    return best_;
  }

 private:
  void Visit(int gpu, int length, double seconds) {
    if (length == size_) {
      best_ = std::min(best_, std::max(seconds, traffic_.TimeWith(gpu, 0).first));
      return;
    }
    std::vector<std::pair<std::pair<double, double>, int>> choices;
    for (int next = 1; next < size_; ++next) {
      if (!visited_[next]) choices.emplace_back(traffic_.TimeWith(gpu, next), next);
    }
    steps_left_ -= std::ssize(choices);
    std::ranges::sort(choices);
    for (const auto& [time, next] : choices) {
      const double with_next = std::max(seconds, time.first);
      if (with_next >= best_ || steps_left_ < 0) return;
      visited_[next] = true;
      traffic_.Add(gpu, next, 1);
      Visit(next, length + 1, with_next);
      traffic_.Add(gpu, next, -1);
      visited_[next] = false;
    }
  }

  int size_;
  Traffic traffic_;
  std::vector<bool> visited_;
  std::ptrdiff_t steps_left_ = 500'000;
  double best_ = kInfinity;
};

}  // namespace

Tree SingleTree(const Machine& machine) {
  constexpr int kMostRoots = 8;
  const auto merit = [&](const Tree& tree) {
    return std::pair(GbsOf(machine, tree), -tree.Depth());
  };
  Tree best = GreedyTree(machine, 0);
  for (int root = 1; root < std::min(machine.size(), kMostRoots); ++root) {
    if (Tree tree = GreedyTree(machine, root); merit(tree) > merit(best)) best = std::move(tree);
  }
  return best;
}

double SingleTreeGbs(const Machine& machine) { return GbsOf(machine, SingleTree(machine)); }

// Each hop of a ring of n carries 2(n − 1)/n of the tensor, half of that in each direction.
double RingGbs(const Machine& machine) {
  const double size = machine.size();
  return size / (size - 1) / RingSearch(machine).Run();
}

}  // namespace gradkv
