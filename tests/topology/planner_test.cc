#include "topology/planner.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>
#include <random>
#include <ranges>
#include <tuple>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/topology/random_links.h"

namespace gradkv {
namespace {

using ::testing::Each;
using ::testing::Pair;

LinkMatrix Dgx1() { return LinkMatrix::Read("examples/topologies/dgx1_v100.txt").value(); }

std::vector<int> FirstGpus(int count) {
  std::vector<int> gpus(count);
  std::iota(gpus.begin(), gpus.end(), 0);
  return gpus;
}

struct Quality {
  int indirect_hops = 0;
  double narrowest = HUGE_VAL;  // Of the direct links.
  int depth = 0;
};

using Parents = std::map<int, int>;  // By child.

// Nothing if the parents form a cycle.
std::optional<Quality> Measure(const LinkMatrix& links, const Parents& parents) {
  Quality quality;
  for (const auto [child, parent] : parents) {
    int depth = 0;
    for (int gpu = child; parents.contains(gpu); gpu = parents.at(gpu)) {
      if (++depth > std::ssize(parents)) return std::nullopt;
    }
    quality.depth = std::max(quality.depth, depth);
    const double width = links.width(parent, child);
    quality.indirect_hops += width == 0 ? 1 : 0;
    if (width > 0) quality.narrowest = std::min(quality.narrowest, width);
  }
  return quality;
}

// Also checks that the tree spans `gpus`, from the top down.
Quality Measure(const LinkMatrix& links, const std::vector<int>& gpus, const Tree& tree) {
  std::vector<int> reached = {tree.root};
  Parents parents;
  for (const auto [parent, child] : tree.edges) {
    EXPECT_THAT(reached, testing::Contains(parent));
    reached.push_back(child);
    parents[child] = parent;
  }
  EXPECT_THAT(reached, testing::UnorderedElementsAreArray(gpus));
  return Measure(links, parents).value_or(Quality{});
}

// By trying every choice of parents.
std::vector<Quality> EveryTree(const LinkMatrix& links, const std::vector<int>& gpus, int root) {
  std::vector<Quality> trees;
  const auto choices = static_cast<size_t>(std::pow(gpus.size(), gpus.size() - 1));
  for (size_t choice = 0; choice < choices; ++choice) {
    Parents parents;
    for (size_t digits = choice; const int gpu : gpus) {
      if (gpu == root) continue;
      parents[gpu] = gpus[digits % gpus.size()];
      digits /= gpus.size();
    }
    if (const std::optional<Quality> tree = Measure(links, parents)) trees.push_back(*tree);
  }
  return trees;
}

// With islands, each has a bottleneck of its own, so depths are not comparable.
auto WideRank(const Quality& tree) {
  return std::tuple(tree.indirect_hops, -tree.narrowest, tree.indirect_hops == 0 ? tree.depth : 0);
}

auto ShallowRank(const Quality& tree) { return std::pair(tree.indirect_hops, tree.depth); }

void CheckPlan(const LinkMatrix& links, const std::vector<int>& gpus) {
  constexpr size_t kMaxForBruteForce = 6;
  SCOPED_TRACE(testing::PrintToString(gpus));
  const TreePlan plan = PlanTrees(links, gpus);
  ASSERT_EQ(plan.wide.size(), gpus.size());
  const Quality shallow = Measure(links, gpus, plan.shallow);
  for (size_t i = 0; i < gpus.size(); ++i) {
    EXPECT_EQ(plan.wide[i].root, gpus[i]);
    const Quality wide = Measure(links, gpus, plan.wide[i]);
    if (gpus.size() > kMaxForBruteForce) continue;
    for (const Quality& rival : EveryTree(links, gpus, gpus[i])) {
      ASSERT_LE(WideRank(wide), WideRank(rival));
      ASSERT_LE(ShallowRank(shallow), ShallowRank(rival));
    }
  }
}

// How many of the trees use each link that is used at all.
std::map<std::pair<int, int>, int> Loads(const std::vector<Tree>& trees) {
  std::map<std::pair<int, int>, int> loads;
  for (const Tree& tree : trees) {
    for (const auto [parent, child] : tree.edges) ++loads[std::minmax(parent, child)];
  }
  return loads;
}

TEST(PlannerTest, NoTreeBeatsThePlanOnAnySubsetOfADgx1) {
  const LinkMatrix links = Dgx1();
  for (unsigned subset = 1; subset < 256; ++subset) {
    std::vector<int> gpus = FirstGpus(8);
    std::erase_if(gpus, [&](int gpu) { return (subset >> gpu & 1) == 0; });
    CheckPlan(links, gpus);
  }
}

TEST(PlannerTest, NoTreeBeatsThePlanOnRandomLinks) {
  std::mt19937 random(1);
  for (int i = 0; i < 270; ++i) {
    const int size = 1 + i % 9;
    CheckPlan(RandomLinks(size, random), FirstGpus(size));
  }
  CheckPlan(RandomLinks(LinkMatrix::kMaxGpus, random), FirstGpus(LinkMatrix::kMaxGpus));
}

TEST(PlannerTest, DependsOnlyOnTheSetOfGpus) {
  EXPECT_EQ(PlanTrees(Dgx1(), std::vector{6, 1, 4, 1, 0}),
            PlanTrees(Dgx1(), std::vector{0, 1, 4, 6}));
}

TEST(PlannerTest, ADgx1UsesItsRingOfDoubleLinksAndTwoHopsForSmallTensors) {
  const TreePlan plan = PlanTrees(Dgx1(), FirstGpus(8));
  for (const Tree& tree : plan.wide) {
    const Quality quality = Measure(Dgx1(), FirstGpus(8), tree);
    EXPECT_EQ(quality.narrowest, 2);
    EXPECT_EQ(quality.depth, 4);
  }
  EXPECT_EQ(Measure(Dgx1(), FirstGpus(8), plan.shallow).depth, 2);
}

TEST(PlannerTest, SpreadsTheTreesOverEqualLinks) {
  const LinkMatrix links = LinkMatrix::Parse(R"(
      X 0 0 1 1 1
      0 X 0 1 1 1
      0 0 X 1 1 1
      1 1 1 X 0 0
      1 1 1 0 X 0
      1 1 1 0 0 X)")
                               .value();
  // Six trees of five edges on nine links: 4 is the least possible. Always taking the first parent
  // would put all six on one link.
  EXPECT_THAT(Loads(PlanTrees(links, FirstGpus(6)).wide), Each(Pair(testing::_, testing::Le(4))));
}

TEST(PlannerTest, IslandsKeepTheirOwnWideLinksAndShareTheCrossings) {
  const LinkMatrix links = LinkMatrix::Parse(R"(
      X 2 1 0 0
      2 X 2 0 0
      1 2 X 0 0
      0 0 0 X 1
      0 0 0 1 X)")
                               .value();
  const auto loads = Loads(PlanTrees(links, FirstGpus(5)).wide);
  EXPECT_FALSE(loads.contains({0, 2}));
  for (const auto& [link, trees] : loads) {
    EXPECT_LE(trees, links.width(link.first, link.second) > 0 ? 5 : 2);
  }
}

}  // namespace
}  // namespace gradkv
