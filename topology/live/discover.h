#ifndef GRADKV_TOPOLOGY_LIVE_DISCOVER_H_
#define GRADKV_TOPOLOGY_LIVE_DISCOVER_H_

#include <span>

#include "absl/status/statusor.h"
#include "device/cuda_gpu.h"
#include "topology/hardware.h"

namespace gradkv {

struct Nvml;

// The GPUs that CUDA shows this process, with CUDA's numbers. Unavailable if there are none.
absl::StatusOr<Hardware> DiscoverThisMachine();

// The same from given sources, which are matched by bus id.
absl::StatusOr<Hardware> Discover(std::span<const CudaGpu> gpus, const Nvml& nvml);

// What CUDA alone tells of them, which is no links or speeds.
Hardware SeenByCuda(std::span<const CudaGpu> gpus);

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_LIVE_DISCOVER_H_
