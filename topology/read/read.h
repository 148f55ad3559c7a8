#ifndef GRADKV_TOPOLOGY_READ_READ_H_
#define GRADKV_TOPOLOGY_READ_READ_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "topology/hardware.h"

namespace gradkv {

inline constexpr size_t kMaxTopologyBytes = size_t{1} << 20;

// The output of `nvidia-smi topo -m`, NCCL's XML or a link matrix, as docs/topology.md describes
// them. InvalidArgument, with the line and the cause, for anything else.
absl::StatusOr<Hardware> ParseTopology(std::string_view text);

// The same for a file, or for standard input if `path` is "-". Errors name it.
absl::StatusOr<Hardware> ReadTopology(const std::string& path);

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_READ_READ_H_
