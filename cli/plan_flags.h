#ifndef GRADKV_CLI_PLAN_FLAGS_H_
#define GRADKV_CLI_PLAN_FLAGS_H_

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "topology/model.h"

namespace gradkv::cli {

// A flag that corrects what a topology says or leaves open. `plan` and the daemon both take them.
struct OverrideFlag {
  absl::StatusOr<double> Parse(std::string_view text) const;

  const char* name;
  const char* value_name;
  const char* help;
  std::optional<double> Overrides::* field;
  bool may_be_zero;
};

inline constexpr std::array<OverrideFlag, 4> kOverrideFlags = {{
    {"--nvlink-gbs", "X", "GB/s of one NVLink, in one direction", &Overrides::nvlink_gbs, false},
    {"--pcie-gbs", "X", "GB/s of every PCIe link, in one direction; 0 plans on NVLink alone",
     &Overrides::pcie_gbs, true},
    {"--socket-gbs", "X", "GB/s from a CPU to the others, in one direction", &Overrides::socket_gbs,
     false},
    {"--switch-links", "N", "NVLinks from each GPU to one switch; 0 says that there is no switch",
     &Overrides::switch_links, true},
}};

// "0,1,4" or "0-3,6".
absl::StatusOr<std::vector<int>> ParseGpuList(std::string_view text);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_PLAN_FLAGS_H_
