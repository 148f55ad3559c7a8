#include "topology/live/discover.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "device/cuda_device.h"
#include "tensor/status_macros.h"
#include "topology/live/nvml.h"
#include "topology/pcie_tree.h"

namespace gradkv {
namespace {

// GT/s per lane, by generation.
constexpr std::array<double, 8> kPcieTransfers = {0, 2.5, 5, 8, 16, 32, 64, 128};

Distance ToDistance(nvmlGpuTopologyLevel_t level) {
  if (level <= NVML_TOPOLOGY_SINGLE) return Distance::kOneSwitch;
  if (level <= NVML_TOPOLOGY_MULTIPLE) return Distance::kSwitches;
  return level <= NVML_TOPOLOGY_NODE ? Distance::kCpu : Distance::kSockets;
}

// 0 if it has no value of a type that a speed could have.
double ToNumber(const nvmlFieldValue_t& field) {
  if (field.nvmlReturn != NVML_SUCCESS) return 0;
  if (field.valueType == NVML_VALUE_TYPE_UNSIGNED_INT) return field.value.uiVal;
  if (field.valueType != NVML_VALUE_TYPE_UNSIGNED_LONG_LONG) return 0;
  return static_cast<double>(field.value.ullVal);
}

// Between NVML's init and shutdown.
class Survey {
 public:
  Survey(std::span<const CudaGpu> gpus, const Nvml& nvml)
      : gpus_(gpus), nvml_(nvml), handles_(gpus.size()), hardware_(SeenByCuda(gpus)) {}

  absl::StatusOr<Hardware> Run() && {
    for (size_t gpu = 0; gpu < gpus_.size(); ++gpu) GRADKV_RETURN_IF_ERROR(Identify(gpu));
    for (size_t gpu = 0; gpu < gpus_.size(); ++gpu) {
      GRADKV_RETURN_IF_ERROR(ReadPcieSpeed(gpu));
      ReadNvLinkSpeed(gpu);
      for (unsigned link = 0; link < NVML_NVLINK_MAX_LINKS; ++link) {
        GRADKV_RETURN_IF_ERROR(ReadNvLink(gpu, link));
      }
    }
    GRADKV_RETURN_IF_ERROR(ReadPairs());
    return std::move(hardware_);
  }

 private:
  absl::Status Failure(size_t gpu, std::string_view what, nvmlReturn_t result) const {
    return absl::UnavailableError(absl::StrCat("NVML cannot read ", what, " of GPU ", gpu, " (",
                                               gpus_[gpu].bus_id,
                                               "): ", nvml_.error_string(result)));
  }

  // Whether a call gave its answer. A GPU that does not support it is no error.
  absl::StatusOr<bool> Answered(size_t gpu, std::string_view what, nvmlReturn_t result) const {
    if (result == NVML_SUCCESS || result == NVML_ERROR_NOT_SUPPORTED) return result == NVML_SUCCESS;
    return Failure(gpu, what, result);
  }

  absl::Status Identify(size_t gpu) {
    const nvmlReturn_t result = nvml_.handle_by_bus_id(gpus_[gpu].bus_id.c_str(), &handles_[gpu]);
    return result == NVML_SUCCESS ? absl::OkStatus() : Failure(gpu, "the identity", result);
  }

  // The greatest that the GPU and its slot allow, because an idle GPU slows its link down.
  absl::Status ReadPcieSpeed(size_t gpu) {
    unsigned generation = 0;
    unsigned lanes = 0;
    GRADKV_ASSIGN_OR_RETURN(
        const bool has_generation,
        Answered(gpu, "the PCIe speed", nvml_.pcie_generation(handles_[gpu], &generation)));
    GRADKV_ASSIGN_OR_RETURN(
        const bool has_lanes,
        Answered(gpu, "the PCIe width", nvml_.pcie_width(handles_[gpu], &lanes)));
    if (has_generation && has_lanes && generation < kPcieTransfers.size()) {
      hardware_.gpus[gpu].pcie_gbs = PcieGbs(kPcieTransfers[generation], lanes);
    }
    return absl::OkStatus();
  }

  // nvml.h has two fields for it, both in MB/s. The second takes a link's number as its scope.
  void ReadNvLinkSpeed(size_t gpu) {
    for (const unsigned id : {NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON, NVML_FI_DEV_NVLINK_GET_SPEED}) {
      nvmlFieldValue_t field{.fieldId = id};
      if (nvml_.field_values(handles_[gpu], 1, &field) != NVML_SUCCESS) continue;
      hardware_.gpus[gpu].nvlink_gbs = ToNumber(field) / 1000;
      if (hardware_.gpus[gpu].nvlink_gbs > 0) return;
    }
  }

  // A link to a CPU, or to a GPU that CUDA hides, is of no use.
  absl::Status ReadNvLink(size_t gpu, unsigned link) {
    nvmlEnableState_t state = NVML_FEATURE_DISABLED;
    const nvmlReturn_t result = nvml_.link_state(handles_[gpu], link, &state);
    if (result == NVML_ERROR_INVALID_ARGUMENT) return absl::OkStatus();  // It has fewer links.
    GRADKV_ASSIGN_OR_RETURN(const bool has_state, Answered(gpu, "an NVLink", result));
    if (!has_state || state != NVML_FEATURE_ENABLED) return absl::OkStatus();

    nvmlIntNvLinkDeviceType_t type = NVML_NVLINK_DEVICE_TYPE_UNKNOWN;
    GRADKV_ASSIGN_OR_RETURN(
        const bool has_type,
        Answered(gpu, "an NVLink's end", nvml_.remote_type(handles_[gpu], link, &type)));
    if (has_type && type == NVML_NVLINK_DEVICE_TYPE_SWITCH) {
      ++hardware_.gpus[gpu].switch_links;
      return absl::OkStatus();
    }
    nvmlPciInfo_t remote{};
    GRADKV_ASSIGN_OR_RETURN(
        const bool has_remote,
        Answered(gpu, "an NVLink's end", nvml_.remote_pci(handles_[gpu], link, &remote)));
    const auto peer =
        std::ranges::find(hardware_.gpus, NormalBusId(remote.busId), &Hardware::Gpu::bus_id);
    if (has_remote && peer != hardware_.gpus.end()) {
      ++hardware_.nvlinks[gpu][peer->number];
    } else if (!has_remote || !has_type || type == NVML_NVLINK_DEVICE_TYPE_UNKNOWN) {
      hardware_.nvlink_doubt = "NVLinks whose other end the driver does not name lead nowhere";
    }
    return absl::OkStatus();
  }

  // A tree sends both ways, so a pair has what both of its GPUs report.
  absl::Status ReadPairs() {
    const size_t size = gpus_.size();
    Grid<Distance> distances(size, std::vector(size, Distance::kUnknown));
    Grid<double>& links = hardware_.nvlinks;
    for (size_t a = 0; a < size; ++a) {
      links[a][a] = 0;
      for (size_t b = 0; b < a; ++b) {
        links[a][b] = links[b][a] = std::min(links[a][b], links[b][a]);
        nvmlGpuTopologyLevel_t level = NVML_TOPOLOGY_SYSTEM;
        GRADKV_ASSIGN_OR_RETURN(
            const bool known,
            Answered(a, "the PCIe path", nvml_.common_ancestor(handles_[a], handles_[b], &level)));
        distances[a][b] = distances[b][a] = known ? ToDistance(level) : Distance::kCpu;
        if (!known) hardware_.pcie_doubt = "GPUs whose PCIe path the driver hides share a CPU";
      }
    }
    InferPcieTree(distances, hardware_);
    return absl::OkStatus();
  }

  std::span<const CudaGpu> gpus_;
  const Nvml& nvml_;
  std::vector<nvmlDevice_t> handles_;
  Hardware hardware_;
};

}  // namespace

Hardware SeenByCuda(std::span<const CudaGpu> gpus) {
  Hardware hardware = Hardware::WithGpus(gpus.size());
  hardware.peer_access.assign(gpus.size(), std::vector<bool>(gpus.size()));
  for (size_t a = 0; a < gpus.size(); ++a) {
    hardware.gpus[a].bus_id = NormalBusId(gpus[a].bus_id).value_or("");
    hardware.gpus[a].architecture = gpus[a].architecture;
    for (size_t b = 0; b < a; ++b) {
      hardware.peer_access[a][b] = hardware.peer_access[b][a] =
          gpus[a].can_access[b] && gpus[b].can_access[a];
    }
  }
  return hardware;
}

absl::StatusOr<Hardware> DiscoverThisMachine() {
  GRADKV_ASSIGN_OR_RETURN(const std::vector<CudaGpu> gpus, ListCudaGpus());
  GRADKV_ASSIGN_OR_RETURN(const Nvml nvml, Nvml::Load());
  return Discover(gpus, nvml);
}

absl::StatusOr<Hardware> Discover(std::span<const CudaGpu> gpus, const Nvml& nvml) {
  if (const nvmlReturn_t result = nvml.init(); result != NVML_SUCCESS) {
    return absl::UnavailableError(absl::StrCat("NVML cannot start: ", nvml.error_string(result)));
  }
  const absl::Cleanup shutdown = [&] { nvml.shutdown(); };
  return Survey(gpus, nvml).Run();
}

}  // namespace gradkv
