#ifndef GRADKV_SERVER_API_SEGMENT_H_
#define GRADKV_SERVER_API_SEGMENT_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "server/io/file_descriptor.h"
#include "server/store/memory_budget.h"
#include "tensor/buffer.h"

namespace gradkv {

// Zeroed memory to share with a worker. Its size is sealed, so a worker cannot pull pages from
// under the daemon, and it has no name, so nobody can leave it behind.
struct Segment {
  // `size` is above 0. It counts against the budget for as long as the daemon maps it.
  static absl::StatusOr<Segment> Create(size_t size, MemoryBudget& budget);

  Buffer memory;
  FileDescriptor descriptor;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_API_SEGMENT_H_
