#include "topology/plan/checker.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <optional>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

constexpr double kRounding = 1e-9;

absl::Status Flaw(const auto&... words) {
  return absl::InternalError(absl::StrCat("the plan fails its check: ", words...));
}

// False for a NaN.
bool AtMost(double a, double b) { return a <= b * (1 + kRounding); }

bool Spans(const Machine& machine, const Tree& tree) {
  const auto known = [&](int gpu) { return gpu >= 0 && gpu < machine.size(); };
  if (!known(tree.root)) return false;
  std::vector<bool> reached(machine.size());
  reached[tree.root] = true;
  for (const auto [parent, child] : tree.edges) {
    if (!known(parent) || !known(child) || !reached[parent] || reached[child]) return false;
    if (!machine.routes[parent][child].exists()) return false;
    reached[child] = true;
  }
  return tree.edges.size() + 1 == reached.size();
}

// By Kruskal's algorithm. Nothing if no tree spans.
std::optional<double> CheapestTreeCost(const Machine& machine, const std::vector<double>& prices) {
  std::vector<std::tuple<double, int, int>> pairs;
  for (int a = 0; a < machine.size(); ++a) {
    for (int b = 0; b < a; ++b) {
      double cost = 0;
      for (const int resource : machine.routes[a][b].resources) cost += prices[resource];
      if (machine.routes[a][b].exists()) pairs.emplace_back(cost, a, b);
    }
  }
  std::ranges::sort(pairs);
  std::vector<int> part(machine.size());
  std::iota(part.begin(), part.end(), 0);
  double total = 0;
  int parts = machine.size();
  for (const auto& [cost, a, b] : pairs) {
    if (part[a] == part[b]) continue;
    std::ranges::replace(part, int{part[a]}, int{part[b]});
    total += cost;
    --parts;
  }
  return parts == 1 ? std::optional(total) : std::nullopt;
}

absl::Status CheckTrees(const Machine& machine, const TreePlan& plan) {
  if (!plan.small_tree || !Spans(machine, *plan.small_tree)) {
    return Flaw("the tree for small tensors does not span the GPUs");
  }
  double shares = 0;
  std::vector<double> loads(machine.resources.size());
  for (const auto& [tree, share] : plan.trees) {
    if (!Spans(machine, tree)) return Flaw("a tree does not span the GPUs");
    if (!(share > 0)) return Flaw("a tree's share is ", share);
    shares += share;
    for (const auto [parent, child] : tree.edges) {
      for (const int resource : machine.routes[parent][child].resources) {
        loads[resource] += share * plan.rate_gbs;
      }
    }
  }
  if (!AtMost(shares, 1) || !AtMost(1, shares)) return Flaw("the shares sum to ", shares);
  for (size_t i = 0; const Resource& resource : machine.resources) {
    if (!AtMost(loads[i++], resource.gbs)) return Flaw(resource.Name(), " is overloaded");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckPlan(const Machine& machine, const TreePlan& plan) {
  if (plan.prices.size() != machine.resources.size()) return Flaw("a resource has no price");
  double budget = 0;
  for (size_t i = 0; const double price : plan.prices) {
    if (price < 0 || !std::isfinite(price)) return Flaw("a price is ", price);
    budget += price * machine.resources[i++].gbs;
  }
  const std::optional<double> cheapest = CheapestTreeCost(machine, plan.prices);
  if (cheapest || !plan.trees.empty() || plan.small_tree) {
    GRADKV_RETURN_IF_ERROR(CheckTrees(machine, plan));
  }
  if (!cheapest || machine.size() == 1) {
    if (plan.rate_gbs == 0 && plan.bound_gbs == 0) return absl::OkStatus();
    return Flaw("it has a rate, although nothing moves");
  }
  if (!AtMost(budget / *cheapest, plan.bound_gbs)) {
    return Flaw("the prices prove a bound of ", budget / *cheapest, ", not ", plan.bound_gbs);
  }
  if (plan.rate_gbs <= 0) return Flaw("the rate is ", plan.rate_gbs);
  return absl::OkStatus();
}

}  // namespace gradkv
