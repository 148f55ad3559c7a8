#include <google/protobuf/json/json.h>

#include <cstddef>
#include <string>
#include <string_view>

#include "cli/plan/formats.h"
#include "report.pb.h"
#include "tensor/status_macros.h"
#include "topology/plan/baselines.h"

namespace gradkv::cli {
namespace {

void Fill(const Machine& machine, const Tree& tree, double share, json::Tree& out) {
  out.set_root(machine.gpus[tree.root].number);
  out.set_share(share);
  out.set_depth(tree.Depth());
  for (const auto [parent, child] : tree.edges) {
    google::protobuf::ListValue& edge = *out.add_edges();
    for (const int gpu : {parent, child})
      edge.add_values()->set_number_value(machine.gpus[gpu].number);
  }
}

std::string_view Name(Route::Kind kind) {
  if (kind == Route::Kind::kNvLink) return "nvlink";
  return kind == Route::Kind::kPcie ? "pcie" : "host";
}

// With the trees, that is all that it takes to check the plan.
void AddCertificate(const Machine& machine, const TreePlan& plan, json::Report& report) {
  const std::vector<double> loads = Loads(machine, plan.trees);
  for (size_t i = 0; i < loads.size(); ++i) {
    json::Resource& out = *report.add_resources();
    out.set_name(machine.resources[i].Name());
    out.set_capacity_gbs(machine.resources[i].gbs);
    out.set_load_gbs(loads[i] * plan.rate_gbs);
    out.set_price(plan.prices[i]);
  }
  for (int a = 0; a < machine.size(); ++a) {
    for (int b = a + 1; b < machine.size(); ++b) {
      const Route& route = machine.routes[a][b];
      if (!route.exists()) continue;
      json::Route& out = *report.add_routes();
      for (const int gpu : {a, b}) out.add_gpus(machine.gpus[gpu].number);
      out.set_kind(Name(route.kind));
      out.mutable_resources()->Assign(route.resources.begin(), route.resources.end());
    }
  }
}

}  // namespace

absl::StatusOr<std::string> PlanAsJson(const Machine& machine, const TreePlan& plan) {
  json::Report report;
  for (const Machine::Gpu& gpu : machine.gpus) report.add_gpus(gpu.number);
  for (const std::string& assumption : machine.assumptions) report.add_assumptions(assumption);
  report.set_rate_gbs(plan.rate_gbs);
  report.set_bound_gbs(plan.bound_gbs);
  if (plan.rate_gbs > 0) {
    report.set_single_tree_gbs(SingleTreeGbs(machine));
    report.set_ring_gbs(RingGbs(machine));
  }
  for (const auto& [tree, share] : plan.trees) Fill(machine, tree, share, *report.add_trees());
  if (plan.small_tree) Fill(machine, *plan.small_tree, 1, *report.mutable_small_tree());
  AddCertificate(machine, plan, report);

  std::string text;
  GRADKV_RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(
      report, &text,
      {.always_print_fields_with_no_presence = true, .preserve_proto_field_names = true}));
  return text + "\n";
}

}  // namespace gradkv::cli
