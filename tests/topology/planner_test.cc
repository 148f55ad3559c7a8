#include "topology/plan/planner.h"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <random>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "tests/topology/machines.h"
#include "topology/plan/baselines.h"
#include "topology/plan/checker.h"
#include "topology/plan/latency_tree.h"

namespace gradkv {
namespace {

TreePlan CheckedPlan(const Machine& machine) {
  TreePlan plan = MakePlan(machine);
  EXPECT_EQ(CheckPlan(machine, plan), absl::OkStatus());
  EXPECT_NEAR(plan.rate_gbs, plan.bound_gbs, 1e-5 * plan.bound_gbs);
  return plan;
}

int Depth(const TreePlan& plan) {
  int depth = 0;
  for (const SharedTree& each : plan.trees) depth = std::max(depth, each.tree.Depth());
  return depth;
}

// Tutte and Nash-Williams: over all partitions, the least of links between parts / (parts − 1).
double BruteForceOptimum(const Hardware& hardware, const std::vector<int>& gpus) {
  double least = std::numeric_limits<double>::infinity();
  std::vector<int> part(gpus.size());
  const std::function<void(size_t, int, double)> place = [&](size_t next, int parts, double cut) {
    if (next == gpus.size()) {
      if (parts > 1) least = std::min(least, cut / (parts - 1));
      return;
    }
    for (part[next] = 0; part[next] <= parts; ++part[next]) {
      double more = 0;
      for (size_t i = 0; i < next; ++i) {
        if (part[i] != part[next]) more += hardware.nvlinks[gpus[i]][gpus[next]];
      }
      place(next + 1, std::max(parts, part[next] + 1), cut + more);
    }
  };
  place(0, 0, 0);
  return least;
}

std::vector<int> Members(unsigned set) {
  std::vector<int> members;
  for (int gpu = 0; set >> gpu != 0; ++gpu) {
    if ((set >> gpu & 1) != 0) members.push_back(gpu);
  }
  return members;
}

void ExpectBruteForceOptimum(const Hardware& hardware, const std::vector<int>& gpus) {
  SCOPED_TRACE(testing::PrintToString(gpus));
  const double optimum = BruteForceOptimum(hardware, gpus);
  const TreePlan plan = CheckedPlan(BuildMachine(hardware, kNvLinkAlone).Subset(gpus));
  EXPECT_NEAR(plan.rate_gbs, optimum, 1e-6 * optimum);
  EXPECT_EQ(plan.trees.empty(), optimum == 0);
}

// Every tree that hangs from `root`, as its parents.
void ForEachTree(const Machine& machine, int root, const std::function<void(const Tree&)>& visit) {
  std::vector<int> parents(machine.size(), -1);
  const std::function<void(int)> choose = [&](int gpu) {
    if (gpu == machine.size()) {
      const Tree tree = Tree::FromParents(parents);
      if (tree.edges.size() + 1 == parents.size()) visit(tree);
      return;
    }
    if (gpu == root) return choose(gpu + 1);
    for (parents[gpu] = 0; parents[gpu] < machine.size(); ++parents[gpu]) {
      if (machine.routes[gpu][parents[gpu]].exists()) choose(gpu + 1);
    }
  };
  choose(0);
}

TEST(PlannerTest, EverySubsetOfADgx1ReachesTheBruteForceOptimum) {
  for (const Hardware& hardware : {Dgx1V100(), Dgx1P100()}) {
    for (unsigned set = 1; set < 256; ++set) {
      if (const std::vector<int> gpus = Members(set); gpus.size() > 1) {
        ExpectBruteForceOptimum(hardware, gpus);
        CheckedPlan(BuildMachine(hardware).Subset(gpus));
      }
    }
  }
}

TEST(PlannerTest, RandomGraphsReachTheBruteForceOptimum) {
  for (unsigned seed = 0; seed < 240; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const int size = 2 + static_cast<int>(seed % 8);
    ExpectBruteForceOptimum(RandomMesh(size, 30 + random() % 71, random),
                            Members((1U << size) - 1));
  }
}

TEST(PlannerTest, RandomMachinesOfUpTo32GpusMeetTheirBound) {
  for (int size = 1; size <= 32; ++size) {
    SCOPED_TRACE(size);
    std::mt19937 random(size);
    const Machine machine = BuildMachine(RandomMesh(size, random() % 50, random));
    EXPECT_LE(CheckedPlan(machine).trees.size(), std::max<size_t>(machine.resources.size(), 1));
  }
}

TEST(PlannerTest, SpeedsMaySpanTheirWholeRange) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto extreme = [&] { return random() % 2 == 0 ? kLeastAmount : kMostAmount; };
    Hardware hardware = RandomMesh(6, 60, random);
    for (int a = 1; a < 6; a += 2)
      hardware.nvlinks[a][a - 1] = hardware.nvlinks[a - 1][a] = extreme();
    CheckedPlan(BuildMachine(hardware, {extreme(), extreme(), extreme()}));
  }
}

TEST(PlannerTest, DenseMeshesOfVeryUnequalLinksMeetTheirBound) {
  constexpr std::array<double, 5> kLinks = {0, kLeastAmount, 1, 100, kMostAmount};
  for (const unsigned seed : {2U, 7U}) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Hardware hardware = Hardware::WithGpus(32);
    for (int a = 0; a < 32; ++a) {
      for (int b = 0; b < a; ++b) {
        hardware.nvlinks[a][b] = hardware.nvlinks[b][a] = kLinks[random() % kLinks.size()];
      }
    }
    CheckedPlan(BuildMachine(hardware));
  }
}

TEST(PlannerTest, AMeshTooLargeToSolveStillGetsAGoodPlan) {
  std::mt19937 random(1);
  const Machine machine = BuildMachine(RandomMesh(kMaxGpus, 100, random));
  const TreePlan plan = MakePlan(machine);
  EXPECT_EQ(CheckPlan(machine, plan), absl::OkStatus());
  EXPECT_GT(plan.rate_gbs, 0.85 * plan.bound_gbs);
}

TEST(PlannerTest, AWholeDgx1NeedsOnlyDepthTwo) {
  const TreePlan plan = CheckedPlan(BuildMachine(Dgx1V100(), kNvLinkAlone));
  EXPECT_NEAR(plan.rate_gbs, 24.0 / 7, 1e-9);
  EXPECT_EQ(Depth(plan), 2);
  EXPECT_LT(plan.trees.size(), 16);  // Which is how many a vertex of the program may have.
}

TEST(PlannerTest, GpusBehindASwitchGetAStarEach) {
  for (const int size : {3, 8, 72}) {
    const TreePlan plan = CheckedPlan(BuildMachine(BehindASwitch(size), kNvLinkAlone));
    EXPECT_NEAR(plan.rate_gbs, 18.0 * size / (2 * (size - 1)), 1e-6);
    EXPECT_EQ(plan.trees.size(), size);
    EXPECT_EQ(Depth(plan), 1);
  }
}

TEST(PlannerTest, OneTreeIsEnoughWhereOneLinkDecides) {
  Hardware hardware = Dgx1V100();
  for (const int gpu : {5, 6, 7}) hardware.nvlinks[gpu][4] = hardware.nvlinks[4][gpu] = 0;
  hardware.nvlinks[0][4] = hardware.nvlinks[4][0] = 1;
  const TreePlan plan = CheckedPlan(BuildMachine(hardware, kNvLinkAlone));
  EXPECT_NEAR(plan.rate_gbs, 1, 1e-9);
  EXPECT_EQ(plan.trees.size(), 1);
}

TEST(PlannerTest, OneTreeIsChosenWhereItIsAsFastAndNoDeeper) {
  Hardware hardware = Hardware::WithGpus(4);
  hardware.nvlinks = {{0, 0, 1, 0}, {0, 0, 0, 0}, {1, 0, 0, 2}, {0, 0, 2, 0}};
  const TreePlan plan = CheckedPlan(BuildMachine(hardware));
  EXPECT_EQ(plan.trees.size(), 1);
  EXPECT_EQ(Depth(plan), 1);
}

TEST(PlannerTest, ASlowSocketLinkIsCrossedOnceAndNamed) {
  std::mt19937 random(1);
  const Machine machine = BuildMachine(RandomMesh(8, 0, random), {.socket_gbs = 3});
  const TreePlan plan = CheckedPlan(machine);
  EXPECT_NEAR(plan.rate_gbs, 3, 1e-9);
  for (size_t i = 0; i < machine.resources.size(); ++i) {
    EXPECT_EQ(IsBottleneck(machine, plan, i), machine.resources[i].Name() == "CPU 0 - CPU 1");
  }
}

TEST(PlannerTest, TheSameInputGivesTheSamePlan) {
  std::mt19937 random(3);
  const Machine machine = BuildMachine(RandomMesh(12, 50, random));
  const TreePlan first = MakePlan(machine);
  MakePlan(BuildMachine(Dgx1V100()));
  EXPECT_TRUE(MakePlan(machine) == first);
}

TEST(LatencyTreeTest, NoTreeFromAnyRootHasLessLatency) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    const Machine machine = BuildMachine(RandomMesh(6, random() % 70, random));
    const auto latency = [&](const Tree& tree) {
      std::vector<int> at(machine.size());
      for (const auto [parent, child] : tree.edges) {
        at[child] = at[parent] + HopLatency(machine.routes[parent][child].kind);
      }
      return std::ranges::max(at);
    };
    int least = std::numeric_limits<int>::max();
    for (int root = 0; root < machine.size(); ++root) {
      ForEachTree(machine, root, [&](const Tree& tree) { least = std::min(least, latency(tree)); });
    }
    EXPECT_EQ(latency(LeastLatencyTree(machine).value()), least) << seed;
  }
}

TEST(BaselinesTest, TheSingleTreeOnDirectLinksIsTheBestOfAll) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    const Machine machine = BuildMachine(RandomMesh(6, 70, random), kNvLinkAlone);
    double best = 0;
    ForEachTree(machine, 0, [&](const Tree& tree) {
      best = std::max(best, RateOf(machine, Loads(machine, tree.edges)));
    });
    if (best == 0) continue;
    EXPECT_DOUBLE_EQ(SingleTreeGbs(machine), best) << seed;
    EXPECT_LE(RingGbs(machine), MakePlan(machine).rate_gbs * (1 + 1e-6)) << seed;
  }
}

TEST(BaselinesTest, KnownMachines) {
  const Machine dgx = BuildMachine(Dgx1V100(), kNvLinkAlone);
  EXPECT_DOUBLE_EQ(RingGbs(dgx), 2 * 8.0 / 7);
  EXPECT_DOUBLE_EQ(RingGbs(dgx.Subset(std::vector{0, 3})), 2);
  EXPECT_EQ(RingGbs(dgx.Subset(std::vector{0, 1, 4})), 0);
  const Machine switched = BuildMachine(BehindASwitch(16), kNvLinkAlone);
  EXPECT_DOUBLE_EQ(SingleTreeGbs(switched), 9);  // A chain.
  EXPECT_DOUBLE_EQ(RingGbs(switched), 9 * 16.0 / 15);
}

}  // namespace
}  // namespace gradkv
