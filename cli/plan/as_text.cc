#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/plan/formats.h"
#include "topology/plan/baselines.h"

namespace gradkv::cli {
namespace {

std::string Row(std::string_view label, const auto&... words) {
  return absl::StrFormat("%-13s%s\n", label, absl::StrCat(words...));
}

std::string Gbs(double gbs) { return absl::StrFormat("%.5g GB/s", gbs); }

std::string_view Plural(Resource::Kind kind) {
  if (kind == Resource::Kind::kNvLink) return "NVLink pairs";
  if (kind == Resource::Kind::kSwitchPort) return "NVSwitch ports";
  return kind == Resource::Kind::kPcie ? "PCIe links" : "links between CPUs";
}

// "0(1 2(3))": 0 is the root, with the children 1 and 2, and 3 is the child of 2.
std::string Nested(const Machine& machine, const Tree& tree, int gpu) {
  std::vector<std::string> children;
  for (const auto [parent, child] : tree.edges) {
    if (parent == gpu) children.push_back(Nested(machine, tree, child));
  }
  const std::string number = absl::StrCat(machine.gpus[gpu].number);
  return children.empty() ? number : absl::StrCat(number, "(", absl::StrJoin(children, " "), ")");
}

std::string MachineRows(const Machine& machine) {
  const auto number = [](std::string* out, const Machine::Gpu& gpu) {
    absl::StrAppend(out, gpu.number);
  };
  std::string text = Row("GPUs", absl::StrJoin(machine.gpus, " ", number));
  std::map<Resource::Kind, std::map<double, int>> counts;
  for (const Resource& resource : machine.resources) ++counts[resource.kind][resource.gbs];
  std::string_view label = "links";
  for (const auto& [kind, by_speed] : counts) {
    const auto count = [](std::string* out, const auto& entry) {
      absl::StrAppend(out, entry.second, " of ", Gbs(entry.first));
    };
    text += Row(std::exchange(label, ""), Plural(kind), ": ", absl::StrJoin(by_speed, ", ", count));
  }
  label = "assumed";
  for (const std::string& each : machine.assumptions) text += Row(std::exchange(label, ""), each);
  return text;
}

// The resources with a price are full, and together they hold the rate down.
std::string BottleneckRows(const Machine& machine, const TreePlan& plan) {
  constexpr size_t kMostNames = 4;
  std::map<Resource::Kind, std::vector<std::string>> priced;
  std::map<Resource::Kind, size_t> all;
  for (size_t i = 0; const Resource& resource : machine.resources) {
    ++all[resource.kind];
    if (IsBottleneck(machine, plan, i++)) priced[resource.kind].push_back(resource.Name());
  }
  std::string text;
  for (const auto& [kind, names] : priced) {
    text += Row(text.empty() ? "bottleneck" : "", Plural(kind), ": ",
                names.size() <= kMostNames ? absl::StrJoin(names, ", ")
                                           : absl::StrCat(names.size(), " of ", all[kind]));
  }
  return text;
}

std::string RateRows(const Machine& machine, const TreePlan& plan) {
  const double gap = 1 - plan.rate_gbs / plan.bound_gbs;
  const auto compared = [&](double gbs) {
    if (gbs == 0) return std::string("none found");
    return absl::StrFormat("%s, %.0f%% of the plan's rate", Gbs(gbs), 100 * gbs / plan.rate_gbs);
  };
  return Row("rate", Gbs(plan.rate_gbs), " of tensor, predicted") +
         Row("bound", Gbs(plan.bound_gbs), ", checked: ",
             gap < 1e-5 ? "no set of trees is faster"
                        : absl::StrFormat("the search stopped %.2g%% short of it", 100 * gap)) +
         BottleneckRows(machine, plan) + Row("single tree", compared(SingleTreeGbs(machine))) +
         Row("ring", compared(RingGbs(machine)));
}

std::string TreeRows(const Machine& machine, const TreePlan& plan) {
  const auto row = [&](std::string_view label, const Tree& tree) {
    return absl::StrFormat("%7s  %5d  %s\n", label, tree.Depth(), Nested(machine, tree, tree.root));
  };
  std::string text = "  share  depth  tree, as parent(children)\n";
  for (const auto& [tree, share] : plan.trees) text += row(Percent(share), tree);
  return text + row("small", *plan.small_tree);
}

}  // namespace

std::string PlanAsText(const Machine& machine, const TreePlan& plan) {
  const std::string text = MachineRows(machine) + "\n";
  if (machine.size() == 1) return text + Row("rate", "none: one GPU has nothing to exchange");
  if (plan.trees.empty()) {
    return text + Row("rate", Gbs(0), ": NVLink alone does not connect these GPUs");
  }
  return absl::StrCat(text, RateRows(machine, plan), "\n", TreeRows(machine, plan));
}

}  // namespace gradkv::cli
