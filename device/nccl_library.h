#ifndef GRADKV_DEVICE_NCCL_LIBRARY_H_
#define GRADKV_DEVICE_NCCL_LIBRARY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "device/device.h"

namespace gradkv {

struct Collective {
  enum class Kind : uint8_t { kAllReduce, kReduce, kBroadcast };

  // Only the root of a reduce has an output, and only that of a broadcast an input.
  struct Rank {
    const std::byte* input = nullptr;
    std::byte* output = nullptr;
    double scale = 1;  // NcclCanScale() holds.
  };

  Kind kind;
  DType dtype;
  size_t count;
  int root;
  std::vector<Rank> ranks;
};

// NCCL multiplies in the tensor's own dtype, and rounds. This says whether that keeps the precision
// and range of Combine().
bool NcclCanScale(DType dtype, double scale);

// One communicator for each of some GPUs, all driven by one thread at a time.
class NcclClique {
 public:
  // Nothing may be in flight.
  virtual ~NcclClique() = default;

  // As one group, on one CUDA stream for each rank. After an error, abort.
  virtual absl::Status Queue(std::span<const Collective> collectives,
                             std::span<const std::unique_ptr<Stream>> streams) = 0;

  // The error that queued work has met, if any. Such work may not end until it is aborted.
  virtual absl::Status Poll() = 0;

  // Ends what is in flight. After this the clique can only be destroyed.
  virtual void Abort() = 0;
};

class NcclLibrary {
 public:
  // `file` is as for dlopen, and stays loaded. Unavailable if it is missing or too old.
  static absl::StatusOr<std::unique_ptr<NcclLibrary>> Open(const std::string& file);

  virtual ~NcclLibrary() = default;

  virtual std::string version() const = 0;  // "2.27.3"

  // Of distinct GPUs, by CUDA's numbers, in order of rank. It can take seconds. The library must
  // outlive it.
  virtual absl::StatusOr<std::unique_ptr<NcclClique>> Join(std::span<const int> gpus) const = 0;
};

}  // namespace gradkv

#endif  // GRADKV_DEVICE_NCCL_LIBRARY_H_
