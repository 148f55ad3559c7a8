#ifndef GRADKV_TOPOLOGY_MODEL_H_
#define GRADKV_TOPOLOGY_MODEL_H_

#include <optional>

#include "topology/hardware.h"
#include "topology/machine.h"

namespace gradkv {

// The range of link counts and speeds other than 0. The solver's precision needs one.
inline constexpr double kLeastAmount = 0.01;
inline constexpr double kMostAmount = 10'000;

// Which GPUs copy to each other over PCIe without host memory.
enum class PeerAccess { kAll, kUnderOneCpu, kNone };

// Each is the flag of the same name, and wins over the source.
struct Overrides {
  std::optional<double> nvlink_gbs;    // Of one link, in one direction.
  std::optional<double> pcie_gbs;      // Of every PCIe link. 0 leaves only the NVLink routes.
  std::optional<double> socket_gbs;    // From a CPU to the others.
  std::optional<double> switch_links;  // From each GPU to one NVSwitch. 0: links are direct.
  std::optional<PeerAccess> peer_access;

  bool operator==(const Overrides&) const = default;
};

// Fills the gaps in `hardware` with stated assumptions, and gives each pair of GPUs its route.
Machine BuildMachine(Hardware hardware, const Overrides& overrides = {});

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_MODEL_H_
