#include "topology/plan/planner.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "topology/plan/baselines.h"
#include "topology/plan/certificate.h"
#include "topology/plan/latency_tree.h"
#include "topology/plan/packing_lp.h"
#include "topology/plan/priced_routes.h"

namespace gradkv {
namespace {

// In PackingLp's units, of which a core does 0.3 to 2 billion in a second.
constexpr double kEffortForRate = 3e9;   // The depths share what is left of it.
constexpr double kEffortForDepth = 5e7;  // For each depth, on top of twice what the rate took.
constexpr double kEffortForCount = 3e7;

// A limit on the depth of trees, or none.
using Depth = std::optional<int>;

bool Reaches(double rate, double goal) { return rate >= goal * (1 - 1e-7); }

// Forbids each tree in turn, smallest first, and keeps it out if the others make up for it.
Packing DropTrees(PackingLp& lp, double goal_gbs) {
  Packing best = lp.Solution();
  lp.set_effort(kEffortForCount);
  for (size_t kept = 0; kept < best.trees.size();) {
    const Tree tree = best.trees[best.trees.size() - 1 - kept].tree;
    lp.Allow(tree, false);
    if (!lp.Solve()) break;
    Packing other = lp.Solution();
    if (Reaches(other.rate_gbs, goal_gbs) && other.trees.size() <= best.trees.size()) {
      best = std::move(other);
    } else {
      lp.Allow(tree, true);
      ++kept;
    }
  }
  return best;
}

// Column generation: the program's duals price the resources, and trees that are cheap at those
// prices join the program. For two or more connected GPUs.
class Planner {
 public:
  explicit Planner(const Machine& machine) : machine_(machine), certificate_(machine) {}

  TreePlan Run() {
    Packing best = OneTreeIfAsGood(Pack());
    return {std::move(best.trees), best.rate_gbs, certificate_.prices(),
            std::max(certificate_.bound_gbs(), best.rate_gbs)};
  }

 private:
  // First the rate, with any trees. Then the least depth that keeps it, and then few trees.
  Packing Pack() {
    if (std::optional<Packing> stars = BestStars()) return *std::move(stars);
    Packing rough = RoughPacking(std::nullopt);
    PackingLp lp(machine_, rough.rate_gbs, kEffortForRate);
    const bool optimal = Generate(lp, rough, std::nullopt, certificate_.bound_gbs());
    if (!optimal) return std::max({lp.Solution(), rough}, Slower);

    Packing fastest = DropTrees(lp, lp.rate_gbs());
    double effort_left = kEffortForRate - lp.spent();
    for (int depth = 2; depth <= fastest.Depth() && effort_left > 0; depth += (depth + 2) / 3) {
      PackingLp shallow(machine_, fastest.rate_gbs,
                        std::min(effort_left, kEffortForDepth + 2 * lp.spent()));
      const bool as_fast = Generate(shallow, RoughPacking(depth), depth, fastest.rate_gbs);
      effort_left -= shallow.spent();
      if (!as_fast) continue;
      Packing packing = DropTrees(shallow, fastest.rate_gbs);
      return Shape(packing) < Shape(fastest) ? packing : fastest;
    }
    return fastest;
  }

  // The program stops at any vertex, which may mix trees although one alone is as fast.
  Packing OneTreeIfAsGood(Packing packing) {
    TryAlone(SingleTree(machine_));
    for (const auto& [depth, single] : fastest_alone_) {
      if (Reaches(single.rate_gbs, packing.rate_gbs) && Shape(single) < Shape(packing))
        return single;
    }
    return packing;
  }

  void TryAlone(const Tree& tree) {
    const double rate_gbs = RateOf(machine_, Loads(machine_, tree.edges));
    Packing& fastest = fastest_alone_[tree.Depth()];
    if (rate_gbs > fastest.rate_gbs) fastest = {{{tree, 1}}, rate_gbs};
  }

  static bool Slower(const Packing& a, const Packing& b) { return a.rate_gbs < b.rate_gbs; }

  static std::pair<int, size_t> Shape(const Packing& packing) {
    return {packing.Depth(), packing.trees.size()};
  }

  // Trees of depth 1, if nothing beats them, as behind a switch or on an even mesh.
  std::optional<Packing> BestStars() {
    PackingLp lp(machine_, certificate_.bound_gbs(), kEffortForRate);
    const PricedRoutes routes(machine_, certificate_.prices());
    for (int root = 0; root < machine_.size(); ++root) {
      const std::optional<Tree> star = routes.CheapWithin(root, 1);
      if (!star) continue;
      TryAlone(*star);
      lp.Add(*star);
    }
    if (!lp.Solve()) return std::nullopt;
    certificate_.Offer(lp.prices());
    if (!Reaches(lp.rate_gbs(), certificate_.bound_gbs())) return std::nullopt;
    return DropTrees(lp, lp.rate_gbs());
  }

  // Gives the cheapest tree a little rate and raises the prices on its way, over and over. That
  // comes within about a tenth of the optimum, and spares the program most of its rounds.
  Packing RoughPacking(Depth depth) {
    constexpr size_t kMostTrees = 2000;
    constexpr double kOverfill =
        8;  // All the steps together may come to this many times the bound.
    std::vector<double> prices;
    prices.reserve(machine_.resources.size());
    for (const Resource& resource : machine_.resources) prices.push_back(1 / resource.gbs);
    const size_t count = std::min(kMostTrees, 2 * prices.size());
    std::vector<SharedTree> trees;
    for (size_t i = 0; i < count; ++i) {
      if (!depth && i % machine_.size() == 0) certificate_.Offer(prices);
      const std::optional<Tree> tree = NextTree(prices, depth);
      if (!tree) continue;
      const std::vector<double> loads = Loads(machine_, tree->edges);
      const double rate = std::min(RateOf(machine_, loads), kOverfill * certificate_.bound_gbs() /
                                                                static_cast<double>(count));
      trees.push_back({*tree, rate});
      for (size_t r = 0; r < prices.size(); ++r) {
        prices[r] *= 1 + rate * loads[r] / machine_.resources[r].gbs;
      }
      const double highest = std::ranges::max(prices);
      for (double& price : prices) price /= highest;
    }
    return Packing::FromWeights(machine_, std::move(trees));
  }

  // Adds trees until the program reaches `goal_gbs` or the bound. False if it stops short.
  bool Generate(PackingLp& lp, const Packing& start, Depth depth, double goal_gbs) {
    // Duals swing from round to round, so trees are first sought nearer to the best known prices.
    constexpr double kSmoothing = 0.8;
    for (const SharedTree& each : start.trees) lp.Add(each.tree);
    while (lp.Solve()) {
      if (!depth) certificate_.Offer(lp.prices());
      if (Reaches(lp.rate_gbs(), std::min(goal_gbs, certificate_.bound_gbs()))) return true;
      // With no limit on depth, the search is exact: finding nothing means the optimum.
      if (!AddTrees(lp, kSmoothing, depth) && !AddTrees(lp, 0, depth)) return !depth;
    }
    return false;
  }

  // Up to one tree for each root. Each raises the prices on its way a little, so that they differ.
  bool AddTrees(PackingLp& lp, double smoothing, Depth depth) {
    std::vector<double> prices = lp.prices();
    for (size_t r = 0; r < prices.size(); ++r) {
      prices[r] += smoothing * (certificate_.prices()[r] - prices[r]);
    }
    if (!depth) certificate_.Offer(prices);
    const double raise = 0.01 * certificate_.bound_gbs() / static_cast<double>(prices.size());
    bool added = false;
    for (int i = 0; i < machine_.size(); ++i) {
      const std::optional<Tree> tree = NextTree(prices, depth);
      lp.Charge(100.0 * machine_.size() * machine_.size());
      if (!tree || Reaches(CostOf(machine_, *tree, lp.prices()), 1) || !lp.Add(*tree)) continue;
      added = true;
      for (size_t r = 0; const double load : Loads(machine_, tree->edges)) {
        prices[r] += raise * load / machine_.resources[r].gbs;
        ++r;
      }
    }
    return added;
  }

  // The GPUs take turns as the root.
  std::optional<Tree> NextTree(std::span<const double> prices, Depth depth) {
    const int root = std::exchange(next_root_, (next_root_ + 1) % machine_.size());
    const PricedRoutes routes(machine_, prices);
    std::optional<Tree> tree = depth ? routes.CheapWithin(root, *depth) : routes.Cheapest(root);
    if (tree) TryAlone(*tree);
    return tree;
  }

  const Machine& machine_;
  Certificate certificate_;
  std::map<int, Packing> fastest_alone_;  // By depth, among all the trees that came up.
  int next_root_ = 0;
};

}  // namespace

TreePlan MakePlan(const Machine& machine) {
  const std::optional<Tree> small_tree = LeastLatencyTree(machine);
  TreePlan plan{.prices = std::vector<double>(machine.resources.size())};
  if (machine.size() == 1) {
    plan.trees = {{Tree(), 1}};
  } else if (small_tree) {
    plan = Planner(machine).Run();
  }
  plan.small_tree = small_tree;
  return plan;
}

}  // namespace gradkv
