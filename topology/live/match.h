#ifndef GRADKV_TOPOLOGY_LIVE_MATCH_H_
#define GRADKV_TOPOLOGY_LIVE_MATCH_H_

#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "device/cuda_gpu.h"
#include "topology/machine.h"

namespace gradkv {

// CUDA's number for each GPU of the machine: by bus id, or without one as nvidia-smi numbers GPUs,
// which is in bus order. NotFound names a GPU that CUDA does not show.
absl::StatusOr<std::vector<int>> MatchCudaGpus(const Machine& machine,
                                               std::span<const CudaGpu> gpus);

// Turns the number that a worker gives for its GPU into a place in the daemon's topology.
class GpuPlaces {
 public:
  // The number modulo the topology's size.
  explicit GpuPlaces(int size) : size_(size) {}

  // The same, unless `mask`, the daemon's CUDA_VISIBLE_DEVICES, is a list of numbers. CUDA then
  // numbers those GPUs from 0, and workers do not. `matched` is from MatchCudaGpus().
  GpuPlaces(std::span<const int> matched, std::string_view mask);

  absl::StatusOr<int> Find(int number) const;

 private:
  int size_;
  std::vector<int> numbers_;  // By place. Empty without such a mask.
};

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_LIVE_MATCH_H_
