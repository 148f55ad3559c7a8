#include <algorithm>
#include <cmath>
#include <cstddef>
#include <set>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/plan/formats.h"

namespace gradkv::cli {
namespace {

constexpr std::string_view kPreamble = R"(graph plan {
  graph [fontname=Helvetica fontsize=11 color="#cfd8dc" ranksep=0.2 nodesep=0.15]
  node [shape=circle style=filled fillcolor="#dcedc8" fontname=Helvetica fontsize=10]
  node [width=0.3 height=0.3 margin=0.04]
  edge [fontname=Helvetica fontsize=9]
)";
constexpr std::string_view kNvLinkStyle = R"(color="#2e7d32")";
constexpr std::string_view kPcieStyle = R"(color="#607d8b" style=dashed)";

// No name or label comes from a user's text, so none needs escaping.
std::string MachinePanel(const Machine& machine, const TreePlan& plan) {
  std::string dot = absl::StrFormat(
      "  subgraph cluster_machine {\n    label=\"%.5g GB/s of tensor\\nlinks in GB/s, bottleneck "
      "bold\"\n"
      "    node [shape=box style=\"filled,rounded\"]\n",
      plan.rate_gbs);
  std::set<std::string> ends;
  for (const Machine::Gpu& gpu : machine.gpus) {
    absl::StrAppend(&dot, "    \"", *ends.insert(absl::StrCat("GPU ", gpu.number)).first, "\"\n");
  }
  for (size_t i = 0; const Resource& resource : machine.resources) {
    if (ends.insert(resource.to).second) {
      absl::StrAppend(&dot, "    \"", resource.to, "\" [fillcolor=\"#eceff1\"]\n");
    }
    const bool direct = resource.kind == Resource::Kind::kNvLink;
    const bool nvlink = direct || resource.kind == Resource::Kind::kSwitchPort;
    // The end that is farther from the GPUs is drawn above.
    absl::StrAppendFormat(
        &dot, "    \"%s\" -- \"%s\" [label=\" %.4g\" penwidth=%.1f %s]\n",
        direct ? resource.from : resource.to, direct ? resource.to : resource.from, resource.gbs,
        IsBottleneck(machine, plan, i++) ? 2.5 : 1, nvlink ? kNvLinkStyle : kPcieStyle);
  }
  return dot + "  }\n";
}

std::string TreePanel(const Machine& machine, const Tree& tree, size_t id, std::string_view label) {
  std::string dot = absl::StrFormat("  subgraph cluster_%d {\n    label=\"%s\"\n", id, label);
  for (int gpu = 0; gpu < machine.size(); ++gpu) {
    absl::StrAppendFormat(&dot, "    t%d_%d [label=%d]\n", id, gpu, machine.gpus[gpu].number);
  }
  for (const auto [parent, child] : tree.edges) {
    const bool nvlink = machine.routes[parent][child].kind == Route::Kind::kNvLink;
    absl::StrAppendFormat(&dot, "    t%d_%d -- t%d_%d [%s]\n", id, parent, id, child,
                          nvlink ? kNvLinkStyle : kPcieStyle);
  }
  return dot + "  }\n";
}

}  // namespace

std::string PlanAsDot(const Machine& machine, const TreePlan& plan) {
  std::string dot = absl::StrCat(kPreamble, MachinePanel(machine, plan));
  const size_t columns = std::max<size_t>(6, std::lround(std::sqrt(plan.trees.size())));
  for (size_t id = 0; id < plan.trees.size(); ++id) {
    dot += TreePanel(machine, plan.trees[id].tree, id, Percent(plan.trees[id].share));
    if (id < columns) continue;
    // An unseen edge hangs this panel under one of the row above.
    absl::StrAppendFormat(&dot, "  t%d_%d -- t%d_%d [style=invis]\n", id - columns,
                          plan.trees[id - columns].tree.edges.back().child, id,
                          plan.trees[id].tree.root);
  }
  if (plan.small_tree)
    dot += TreePanel(machine, *plan.small_tree, plan.trees.size(), "small tensors");
  return dot + "}\n";
}

}  // namespace gradkv::cli
