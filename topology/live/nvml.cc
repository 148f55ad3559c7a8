#include "topology/live/nvml.h"

#include <dlfcn.h>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace gradkv {

absl::StatusOr<Nvml> Nvml::Load() {
  void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (library == nullptr) {
    return absl::UnavailableError(absl::StrCat("cannot open NVML: ", dlerror()));
  }
  Nvml nvml;
  const char* missing = nullptr;
  const auto find = [&]<typename Call>(std::function<Call>& call, const char* name) {
    call = reinterpret_cast<Call*>(dlsym(library, name));
    if (!call) missing = name;
  };
  find(nvml.init, "nvmlInit_v2");
  find(nvml.shutdown, "nvmlShutdown");
  find(nvml.error_string, "nvmlErrorString");
  find(nvml.handle_by_bus_id, "nvmlDeviceGetHandleByPciBusId_v2");
  find(nvml.field_values, "nvmlDeviceGetFieldValues");
  find(nvml.link_state, "nvmlDeviceGetNvLinkState");
  find(nvml.remote_type, "nvmlDeviceGetNvLinkRemoteDeviceType");
  find(nvml.remote_pci, "nvmlDeviceGetNvLinkRemotePciInfo_v2");
  find(nvml.pcie_generation, "nvmlDeviceGetMaxPcieLinkGeneration");
  find(nvml.pcie_width, "nvmlDeviceGetMaxPcieLinkWidth");
  find(nvml.common_ancestor, "nvmlDeviceGetTopologyCommonAncestor");
  if (missing == nullptr) return nvml;
  return absl::UnavailableError(absl::StrCat("the driver is too old: NVML has no ", missing));
}

}  // namespace gradkv
