#ifndef GRADKV_TOPOLOGY_LIVE_NVML_H_
#define GRADKV_TOPOLOGY_LIVE_NVML_H_

#include <nvml.h>

#include <functional>

#include "absl/status/statusor.h"

namespace gradkv {

// The calls of nvml.h that discovery makes.
struct Nvml {
  // Opens the driver's library, which then stays loaded. Unavailable if there is none.
  static absl::StatusOr<Nvml> Load();

  std::function<decltype(nvmlInit_v2)> init;
  std::function<decltype(nvmlShutdown)> shutdown;
  std::function<decltype(nvmlErrorString)> error_string;
  std::function<decltype(nvmlDeviceGetHandleByPciBusId_v2)> handle_by_bus_id;
  std::function<decltype(nvmlDeviceGetFieldValues)> field_values;
  std::function<decltype(nvmlDeviceGetNvLinkState)> link_state;
  std::function<decltype(nvmlDeviceGetNvLinkRemoteDeviceType)> remote_type;
  std::function<decltype(nvmlDeviceGetNvLinkRemotePciInfo_v2)> remote_pci;
  std::function<decltype(nvmlDeviceGetMaxPcieLinkGeneration)> pcie_generation;
  std::function<decltype(nvmlDeviceGetMaxPcieLinkWidth)> pcie_width;
  std::function<decltype(nvmlDeviceGetTopologyCommonAncestor)> common_ancestor;
};

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_LIVE_NVML_H_
