#ifndef GRADKV_SERVER_LOCAL_GPU_LAYOUT_H_
#define GRADKV_SERVER_LOCAL_GPU_LAYOUT_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "device/cuda_gpu.h"
#include "server/local/local_options.h"
#include "topology/machine.h"

namespace gradkv {

// Which of CUDA's GPUs, or cards, stands behind each GPU that trees are planned for.
struct GpuLayout {
  // From the options, or else from this machine. It makes no context.
  static absl::StatusOr<GpuLayout> Find(const LocalOptions& options);

  // CUDA's number for a card that the machine uses.
  absl::StatusOr<int> NumberOf(std::string_view uuid) const;

  bool shares_cards() const;

  // The place of each worker, unless its memory turns out to be on another card.
  std::vector<int> Homes(const std::vector<int>& local_ranks) const;

  // `home` if that is on the card, or else the first place that is.
  int PlaceOn(int card, int home) const;

  Machine machine;
  std::vector<int> cards;  // By place.
  std::vector<CudaGpu> cuda_gpus;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_GPU_LAYOUT_H_
