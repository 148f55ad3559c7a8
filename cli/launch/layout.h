#ifndef GRADKV_CLI_LAUNCH_LAYOUT_H_
#define GRADKV_CLI_LAUNCH_LAYOUT_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace gradkv::cli {

inline constexpr int kMostRanks = 65536;

// The flags of the same names.
struct LayoutFlags {
  std::string workers;
  std::optional<int> hosts;
  std::optional<int> host_rank;
  std::optional<int> world_size;
  std::optional<int> first_rank;
};

// The hosts that one launch starts, and their ranks in the job.
struct Layout {
  struct Host {
    int first_rank = 0;
    int workers = 0;
  };

  static absl::StatusOr<Layout> ForTrial(const LayoutFlags& flags);
  static absl::StatusOr<Layout> ForOneHostOfCluster(const LayoutFlags& flags);

  // It need not say where this host stands among the others.
  static absl::StatusOr<Layout> ForOneElasticHost(const LayoutFlags& flags);

  std::vector<Host> hosts;
  int world_size = 0;
};

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_LAUNCH_LAYOUT_H_
