#include "cli/plan.h"

#include <algorithm>
#include <iostream>
#include <set>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cli/plan/formats.h"
#include "tensor/status_macros.h"
#include "topology/live/discover.h"
#include "topology/plan/checker.h"
#include "topology/plan/planner.h"
#include "topology/read/read.h"

namespace gradkv::cli {
namespace {

absl::StatusOr<Hardware> ReadHardware(const std::optional<std::string>& file) {
  if (file) return ReadTopology(*file);
  absl::StatusOr<Hardware> hardware = DiscoverThisMachine();
  if (hardware.ok()) return hardware;
  return absl::UnavailableError(
      absl::StrCat("cannot read this machine: ", hardware.status().message(),
                   "; give a FILE, such as the output of `nvidia-smi topo -m`"));
}

// In the machine's order, so that the plan depends on the set alone.
absl::StatusOr<Machine> Choose(const Machine& machine, const std::vector<int>& numbers) {
  std::vector<int> known(machine.size());
  std::ranges::transform(machine.gpus, known.begin(), &Machine::Gpu::number);
  std::set<int> places;
  for (const int number : numbers.empty() ? known : numbers) {
    const auto found = std::ranges::find(known, number);
    if (found == known.end()) {
      return absl::InvalidArgumentError(
          absl::StrCat("--gpus: there is no GPU ", number, ", only ", absl::StrJoin(known, ",")));
    }
    if (!places.insert(static_cast<int>(found - known.begin())).second) {
      return absl::InvalidArgumentError(absl::StrCat("--gpus: GPU ", number, " is listed twice"));
    }
  }
  return machine.Subset(std::vector(places.begin(), places.end()));
}

}  // namespace

absl::Status PrintPlan(const PlanOptions& options) {
  GRADKV_ASSIGN_OR_RETURN(Hardware hardware, ReadHardware(options.file));
  GRADKV_ASSIGN_OR_RETURN(
      const Machine machine,
      Choose(BuildMachine(std::move(hardware), options.overrides), options.gpus));
  const TreePlan plan = MakePlan(machine);
  GRADKV_RETURN_IF_ERROR(CheckPlan(machine, plan));
  if (options.format == "json") {
    GRADKV_ASSIGN_OR_RETURN(const std::string json, PlanAsJson(machine, plan));
    std::cout << json;
  } else {
    std::cout << (options.format == "dot" ? PlanAsDot(machine, plan) : PlanAsText(machine, plan));
  }
  return absl::OkStatus();
}

}  // namespace gradkv::cli
