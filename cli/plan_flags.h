#ifndef GRADKV_CLI_PLAN_FLAGS_H_
#define GRADKV_CLI_PLAN_FLAGS_H_

#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "topology/model.h"

namespace gradkv::cli {

// A flag that corrects what a topology says or leaves open. `plan` and the daemon both take them.
struct OverrideFlag {
  const char* name;
  const char* value_name;
  const char* help;
  absl::StatusOr<Overrides> (*add)(std::string_view text, Overrides others);
};

std::span<const OverrideFlag> OverrideFlags();

// "0,1,4" or "0-3,6".
absl::StatusOr<std::vector<int>> ParseGpuList(std::string_view text);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_PLAN_FLAGS_H_
