#include "topology/plan/checker.h"

#include <cmath>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/topology/machines.h"

namespace gradkv {
namespace {

using ::testing::HasSubstr;

// GPUs 0, 1 and 2 of a DGX-1 P100 form a triangle, and GPU 4 hangs from GPU 0.
Machine Kite() { return BuildMachine(Dgx1P100(), kNvLinkAlone).Subset(std::vector{0, 1, 2, 4}); }

// Worked out on paper: every tree needs the link to the tail.
TreePlan BestPlan() {
  const Tree star{0, {{0, 1}, {0, 2}, {0, 3}}};
  const Tree chain{0, {{0, 1}, {0, 3}, {1, 2}}};
  return {{{star, 0.5}, {chain, 0.5}}, 1, {0, 0, 1, 0}, 1, star};
}

TEST(CheckerTest, RejectsEveryKindOfTampering) {
  ASSERT_EQ(CheckPlan(Kite(), BestPlan()), absl::OkStatus());
  const auto edge = [](size_t i, Tree::Edge to) {
    return [=](TreePlan& plan) { plan.trees[1].tree.edges[i] = to; };
  };
  const std::vector<std::pair<std::function<void(TreePlan&)>, std::string_view>> cases = {
      {[](TreePlan& plan) { plan.trees[0].tree.edges.pop_back(); }, "does not span"},
      {[](TreePlan& plan) { plan.trees[0].tree.root = 1; }, "does not span"},
      {[](TreePlan& plan) { plan.trees[0].tree.root = -1; }, "does not span"},
      {edge(2, {1, 0}), "does not span"},  // A cycle.
      {edge(2, {3, 2}), "does not span"},  // No route.
      {edge(2, {1, 9}), "does not span"},
      {edge(0, {2, 1}), "does not span"},  // Cut off from the root.
      {[](TreePlan& plan) { plan.small_tree->edges.pop_back(); }, "small tensors"},
      {[](TreePlan& plan) { plan.small_tree.reset(); }, "small tensors"},
      {[](TreePlan& plan) { plan.trees.pop_back(); }, "sum to 0.5"},
      {[](TreePlan& plan) { plan.trees.clear(); }, "sum to 0"},
      {[](TreePlan& plan) { plan.trees[0].share = 1.5, plan.trees[1].share = -0.5; },
       "share is -0.5"},
      {[](TreePlan& plan) { plan.rate_gbs = 1.0001; }, "is overloaded"},
      {[](TreePlan& plan) { plan.rate_gbs = NAN; }, "is overloaded"},
      {[](TreePlan& plan) { plan.rate_gbs = 0; }, "rate is 0"},
      {[](TreePlan& plan) { plan.bound_gbs = 0.9999; }, "prove a bound of 1,"},
      {[](TreePlan& plan) { plan.prices = {1, 0, 1, 0}; }, "prove a bound of 2,"},
      {[](TreePlan& plan) { plan.prices = {0, 0, 0, 0}; }, "prove a bound"},
      {[](TreePlan& plan) { plan.prices[0] = -1; }, "price is -1"},
      {[](TreePlan& plan) { plan.prices.pop_back(); }, "no price"},
      {[](TreePlan& plan) { plan = {.prices = plan.prices}; }, "does not span"},
  };
  for (int number = 0; const auto& [tamper, flaw] : cases) {
    TreePlan plan = BestPlan();
    tamper(plan);
    EXPECT_THAT(CheckPlan(Kite(), plan).message(), HasSubstr(flaw)) << "case " << number++;
  }
}

TEST(CheckerTest, UnconnectedGpusMayHaveOnlyAnEmptyPlan) {
  const Machine apart = BuildMachine(Hardware::WithGpus(2), kNvLinkAlone);
  EXPECT_EQ(CheckPlan(apart, {}), absl::OkStatus());
  EXPECT_THAT(CheckPlan(apart, {.rate_gbs = 1}).message(), HasSubstr("nothing moves"));
  EXPECT_THAT(CheckPlan(apart, {.trees = {{{0, {{0, 1}}}, 1}}}).message(), HasSubstr("span"));
}

}  // namespace
}  // namespace gradkv
