// Times the planner, from a machine's description to its checked plan.

#include <algorithm>
#include <array>
#include <chrono>
#include <random>
#include <string_view>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "tests/topology/machines.h"
#include "topology/plan/checker.h"
#include "topology/plan/planner.h"

namespace gradkv {
namespace {

void Time(std::string_view name, const Hardware& hardware, double target_ms) {
  std::array<double, 5> turns{};
  TreePlan plan;
  for (double& ms : turns) {
    const auto start = std::chrono::steady_clock::now();
    const Machine machine = BuildMachine(hardware);
    plan = MakePlan(machine);
    CHECK_OK(CheckPlan(machine, plan));
    ms =
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(turns);
  const double median = turns[turns.size() / 2];
  absl::PrintF("  %-30s%.1f ms (%.1f to %.1f), %d trees at %.2f%% of the bound, target %g ms: %s\n",
               name, median, turns.front(), turns.back(), plan.trees.size(),
               100 * plan.rate_gbs / plan.bound_gbs, target_ms,
               median < target_ms ? "met" : "MISSED");
}

}  // namespace
}  // namespace gradkv

int main() {
  std::mt19937 random(1);
  absl::PrintF("planning: median (least to most) over the turns\n");
  gradkv::Time("8 GPUs, DGX-1 V100", gradkv::Dgx1V100(), 50);
  gradkv::Time("8 GPUs, uneven full mesh", gradkv::RandomMesh(8, 100, random), 50);
  gradkv::Time("16 GPUs, PCIe", gradkv::RandomMesh(16, 0, random), 500);
  gradkv::Time("16 GPUs, 30% of pairs linked", gradkv::RandomMesh(16, 30, random), 500);
  gradkv::Time("16 GPUs, uneven full mesh", gradkv::RandomMesh(16, 100, random), 500);
  gradkv::Time("72 GPUs behind a switch", gradkv::BehindASwitch(72), 2000);
}
