// The calls of libnvidia-ml.so.1, for GPUs that have PCIe 4.0 x16 and no NVLink.

#include <nvml.h>

#include <atomic>
#include <string>

#include "tests/doubles/machine.h"

using namespace gradkv::doubles;  // NOLINT(google-build-using-namespace): NVML's names are global.

// Never freed, as in NVML.
struct nvmlDevice_st {
  int physical;
};

namespace {

std::atomic<int> starts = 0;

nvmlReturn_t Answer(nvmlReturn_t result) {
  Require(starts > 0, "NVML must be used between nvmlInit and nvmlShutdown");
  return result;
}

}  // namespace

nvmlReturn_t nvmlInit() {
  ++starts;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown() {
  const nvmlReturn_t result = Answer(NVML_SUCCESS);
  --starts;
  return result;
}

const char* nvmlErrorString(nvmlReturn_t /*result*/) { return "simulated NVML error"; }

nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char* id, nvmlDevice_t* device) {
  const std::string text = id;
  *device = new nvmlDevice_st{std::stoi(text.substr(text.find(':') + 1), nullptr, 16) - 1};
  return Answer(NVML_SUCCESS);
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkGeneration(nvmlDevice_t /*device*/, unsigned* generation) {
  *generation = 4;
  return Answer(NVML_SUCCESS);
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t /*device*/, unsigned* lanes) {
  *lanes = 16;
  return Answer(NVML_SUCCESS);
}

nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t a, nvmlDevice_t b,
                                                 nvmlGpuTopologyLevel_t* level) {
  *level = CanBePeers(a->physical, b->physical) ? NVML_TOPOLOGY_SINGLE : NVML_TOPOLOGY_SYSTEM;
  return Answer(NVML_SUCCESS);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t /*device*/, int count,
                                      nvmlFieldValue_t* fields) {
  for (int i = 0; i < count; ++i) fields[i].nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
  return Answer(NVML_SUCCESS);
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t, unsigned, nvmlEnableState_t*) {
  return Answer(NVML_ERROR_NOT_SUPPORTED);
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t, unsigned,
                                                 nvmlIntNvLinkDeviceType_t*) {
  return Answer(NVML_ERROR_NOT_SUPPORTED);
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo(nvmlDevice_t, unsigned, nvmlPciInfo_t*) {
  return Answer(NVML_ERROR_NOT_SUPPORTED);
}
