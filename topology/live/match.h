#ifndef GRADKV_TOPOLOGY_LIVE_MATCH_H_
#define GRADKV_TOPOLOGY_LIVE_MATCH_H_

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "device/cuda_gpu.h"
#include "topology/machine.h"

namespace gradkv {

// CUDA's number for each GPU of the machine: by bus id, or without one as nvidia-smi numbers GPUs,
// which is in bus order. NotFound names a GPU that CUDA does not show.
absl::StatusOr<std::vector<int>> MatchCudaGpus(const Machine& machine,
                                               std::span<const CudaGpu> gpus);

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_LIVE_MATCH_H_
