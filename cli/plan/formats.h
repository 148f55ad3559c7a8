#ifndef GRADKV_CLI_PLAN_FORMATS_H_
#define GRADKV_CLI_PLAN_FORMATS_H_

// The outputs of `gradkv plan`. They name GPUs by their numbers.

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "topology/machine.h"
#include "topology/plan/plan.h"

namespace gradkv::cli {

inline std::string Percent(double share) { return absl::StrFormat("%.3g%%", 100 * share); }

std::string PlanAsText(const Machine& machine, const TreePlan& plan);
absl::StatusOr<std::string> PlanAsJson(const Machine& machine, const TreePlan& plan);
std::string PlanAsDot(const Machine& machine, const TreePlan& plan);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_PLAN_FORMATS_H_
