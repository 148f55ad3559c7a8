#include "topology/plan/packing_lp.h"

#include <interfaces/highs_c_api.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <limits>
#include <utility>

namespace gradkv {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

double TotalShare(const std::vector<SharedTree>& trees) {
  double total = 0;
  for (const SharedTree& each : trees) total += each.share;
  return total;
}

}  // namespace

Packing Packing::FromWeights(const Machine& machine, std::vector<SharedTree> trees) {
  const double least = 1e-9 * TotalShare(trees);
  std::erase_if(trees, [&](const SharedTree& each) { return each.share <= least; });
  if (trees.empty()) return {};
  const double total = TotalShare(trees);
  for (SharedTree& each : trees) each.share /= total;
  // As floats, so that rounding does not shuffle equal shares.
  std::ranges::stable_sort(trees, std::greater(),
                           [](const SharedTree& each) { return static_cast<float>(each.share); });
  const double rate_gbs = RateOf(machine, Loads(machine, trees));
  return {std::move(trees), rate_gbs};
}

int Packing::Depth() const {
  int depth = 0;
  for (const SharedTree& each : trees) depth = std::max(depth, each.tree.Depth());
  return depth;
}

// A row is the fraction of a resource in use, and a column the fraction of a tree's rate alone. So
// no entry exceeds 1, and the solver's tolerance on a column cannot overfill a slow link.
PackingLp::PackingLp(const Machine& machine, double unit_gbs, double effort)
    : machine_(machine),
      unit_gbs_(unit_gbs),
      limit_(effort),
      highs_(Highs_create(), Highs_destroy),
      prices_(machine.resources.size()) {
  void* const highs = highs_.get();
  Highs_setBoolOptionValue(highs, "output_flag", 0);
  Highs_setIntOptionValue(highs, "threads", 1);
  Highs_setStringOptionValue(highs, "presolve", "off");
  // Primal simplex after new columns, and dual simplex after a tree is forbidden.
  Highs_setIntOptionValue(highs, "simplex_strategy", 0);
  // A tree over the slowest link may add only a millionth to the rate.
  Highs_setDoubleOptionValue(highs, "primal_feasibility_tolerance", 1e-9);
  Highs_setDoubleOptionValue(highs, "dual_feasibility_tolerance", 1e-9);
  Highs_changeObjectiveSense(highs, kHighsObjSenseMaximize);
  const std::vector<double> lower(prices_.size(), -kUnbounded);
  const std::vector<double> upper(prices_.size(), 1);
  Highs_addRows(highs, static_cast<HighsInt>(prices_.size()), lower.data(), upper.data(), 0,
                nullptr, nullptr, nullptr);
}

bool PackingLp::Add(const Tree& tree) {
  if (columns_.contains(tree)) return false;
  std::vector<HighsInt> rows;
  std::vector<double> values;
  const std::vector<double> loads = Loads(machine_, tree.edges);
  const double alone_gbs = RateOf(machine_, loads);
  for (HighsInt row = 0; const double load : loads) {
    if (load > 0) {
      rows.push_back(row);
      values.push_back(load * alone_gbs / machine_.resources[row].gbs);
    }
    ++row;
  }
  if (Highs_addCol(highs_.get(), alone_gbs / unit_gbs_, 0, kUnbounded,
                   static_cast<HighsInt>(rows.size()), rows.data(),
                   values.data()) == kHighsStatusError) {
    return false;
  }
  columns_.emplace(tree, static_cast<int>(weights_.size()));
  weights_.push_back(0);
  return true;
}

void PackingLp::Allow(const Tree& tree, bool allowed) {
  Highs_changeColBounds(highs_.get(), columns_.at(tree), 0, allowed ? kUnbounded : 0);
}

bool PackingLp::Solve() {
  void* const highs = highs_.get();
  // A pivot reads the matrix and works on a basis, which fills in. A run's start is like several.
  constexpr int kPivotsToStart = 10;
  const auto basis = static_cast<double>(std::min(prices_.size(), weights_.size()));
  const double pivot = 1000 + Highs_getNumNz(highs) + basis * static_cast<double>(prices_.size());
  const auto run = [&] {
    const double affordable = (limit_ - spent_) / pivot;
    if (columns_.empty() || affordable < kPivotsToStart) return kHighsModelStatusIterationLimit;
    Highs_setIntOptionValue(highs, "simplex_iteration_limit", static_cast<HighsInt>(affordable));
    const bool ran = Highs_run(highs) != kHighsStatusError;
    HighsInt pivots = 0;
    Highs_getIntInfoValue(highs, "simplex_iteration_count", &pivots);
    Charge((kPivotsToStart + std::max<HighsInt>(pivots, 0)) * pivot);
    return ran ? Highs_getModelStatus(highs) : kHighsModelStatusSolveError;
  };
  HighsInt status = run();
  if (status != kHighsModelStatusOptimal && status != kHighsModelStatusIterationLimit) {
    // Where speeds differ widely, rounding can ruin the basis that the last run left.
    Highs_clearSolver(highs);
    status = run();
  }
  if (status != kHighsModelStatusOptimal) return false;
  rate_gbs_ = unit_gbs_ * Highs_getObjectiveValue(highs);
  Highs_getSolution(highs, weights_.data(), nullptr, nullptr, prices_.data());
  for (size_t i = 0; i < prices_.size(); ++i) {
    prices_[i] = std::max(0.0, prices_[i]) * unit_gbs_ / machine_.resources[i].gbs;
  }
  return true;
}

Packing PackingLp::Solution() const {
  std::vector<SharedTree> trees;
  for (const auto& [tree, column] : columns_) {
    if (weights_[column] <= 0) continue;
    trees.push_back({tree, weights_[column] * RateOf(machine_, Loads(machine_, tree.edges))});
  }
  return Packing::FromWeights(machine_, std::move(trees));
}

}  // namespace gradkv
