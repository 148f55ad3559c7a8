#ifndef GRADKV_TOPOLOGY_READ_NVIDIA_SMI_H_
#define GRADKV_TOPOLOGY_READ_NVIDIA_SMI_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "topology/hardware.h"

namespace gradkv {

// Whether the text has any of the words that `nvidia-smi topo -m` puts in a matrix, even a broken
// one. Lines end in \n.
bool LooksLikeNvidiaSmi(std::string_view text);

// Skips whatever surrounds the matrix, and whatever stands before a row's label.
absl::StatusOr<Hardware> ParseNvidiaSmi(std::string_view text);

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_READ_NVIDIA_SMI_H_
