#ifndef GRADKV_TOPOLOGY_READ_LINK_MATRIX_H_
#define GRADKV_TOPOLOGY_READ_LINK_MATRIX_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "topology/hardware.h"

namespace gradkv {

// N rows of N counts of direct NVLinks. Lines end in \n.
absl::StatusOr<Hardware> ParseLinkMatrix(std::string_view text);

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_READ_LINK_MATRIX_H_
