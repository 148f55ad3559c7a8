#ifndef GRADKV_SERVER_LOCAL_LOCAL_PASS_H_
#define GRADKV_SERVER_LOCAL_LOCAL_PASS_H_

#include <cstddef>
#include <optional>
#include <vector>

#include "absl/strings/cord.h"
#include "tensor/dtype.h"

namespace gradkv {

// One chunk's trip among the workers of one host: up from the inputs, down to the outputs, or
// both. Workers are numbered from 0 in order of rank. The memory stays valid until the pass is
// done, and a worker's output may be the very memory of its input. A pass that touches only device
// memory may be a whole tensor of any size.
struct LocalPass {
  struct Input {
    int worker;
    const std::byte* data;
    double weight;           // Above 0. A worker with weight 0 has no Input.
    std::optional<int> gpu;  // Buffer::gpu() of `data`.
  };
  struct Output {
    int worker;
    std::byte* data;
    std::optional<int> gpu;
  };

  DType dtype = DType::kFloat32;
  size_t bytes = 0;

  // Which piece of its tensor this is, so that a large tensor is spread over all the trees.
  size_t chunk = 0;
  size_t chunk_count = 1;

  // The chunk's value is the reduction of `inputs`, which are in order of worker. With no inputs
  // it is `source`, or zeros if that is empty too.
  Reduce reduce = Reduce::kSum;
  std::vector<Input> inputs;
  absl::Cord source;

  // Where the value goes.
  std::vector<Output> outputs;
  std::byte* result = nullptr;  // Host memory, for the daemon itself. May be null.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_LOCAL_PASS_H_
