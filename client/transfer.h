#ifndef GRADKV_CLIENT_TRANSFER_H_
#define GRADKV_CLIENT_TRANSFER_H_

#include <cstddef>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "client/session.h"
#include "client/shared_memory.h"
#include "gradkv/v1/gradkv.pb.h"
#include "tensor/tensor.h"

namespace gradkv::client {

// One call's tensor on its way from the caller's memory to the daemon, and back. Each way it goes
// by reference if it lies in shared memory, else through a slot, else in the messages.
class Transfer {
 public:
  Transfer() = default;  // For a call with no tensor.

  // A null `input` or `output` means that nothing goes that way.
  Transfer(const SharedMemory& memory, const TensorSpec& spec, const std::byte* input,
           std::byte* output);

  const std::optional<TensorSpec>& spec() const { return spec_; }
  size_t bytes() const { return spec_ ? spec_->bytes() : 0; }

  // Whether either way lies outside shared memory.
  bool copies() const { return input_ != nullptr || output_ != nullptr; }

  // Copies the input. `slot` is null or large enough.
  void Load(const Slot* slot, v1::Request& request) const;

  // Fills the output, unless the reply is not what was asked for. `slot` is the one given to Load.
  absl::Status Unload(const Slot* slot, const Answer& answer) const;

 private:
  std::optional<TensorSpec> spec_;
  const std::byte* input_ = nullptr;
  std::byte* output_ = nullptr;
  std::optional<SharedRange> shared_input_;
  std::optional<SharedRange> shared_output_;
};

// The tensors of a reply to a call that had no output.
absl::StatusOr<std::vector<Tensor>> TakeTensors(const Answer& answer);
absl::StatusOr<Tensor> TakeTensor(const Answer& answer);

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_TRANSFER_H_
