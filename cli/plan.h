#ifndef GRADKV_CLI_PLAN_H_
#define GRADKV_CLI_PLAN_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "topology/model.h"

namespace gradkv::cli {

struct PlanOptions {
  std::optional<std::string> file;  // With none, this machine.
  std::vector<int> gpus;            // Their numbers. With none, all.
  Overrides overrides;
  std::string format = "text";
};

absl::Status PrintPlan(const PlanOptions& options);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_PLAN_H_
