#ifndef GRADKV_TOPOLOGY_READ_NCCL_XML_H_
#define GRADKV_TOPOLOGY_READ_NCCL_XML_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "topology/hardware.h"

namespace gradkv {

// What NCCL reads from NCCL_TOPO_FILE and writes to NCCL_TOPO_DUMP_FILE. Lines end in \n.
absl::StatusOr<Hardware> ParseNcclXml(std::string_view text);

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_READ_NCCL_XML_H_
