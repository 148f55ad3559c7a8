#ifndef GRADKV_CLIENT_PAYLOAD_H_
#define GRADKV_CLIENT_PAYLOAD_H_

// The tensors in a reply, whose bytes are in its segment or else in its data.

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "client/connection.h"
#include "client/results.h"
#include "tensor/tensor.h"

namespace gradkv::client {

// That the reply describes one tensor, and this one.
absl::Status CheckReturned(const Answer& answer, const TensorSpec& expected);

absl::Status CopyPayload(const Answer& answer, size_t offset, size_t bytes, std::byte* to);

// These pass on the failure of a call.
absl::StatusOr<std::vector<Tensor>> TakeTensors(const absl::StatusOr<Answer>& answer);
absl::StatusOr<Tensor> TakeTensor(const absl::StatusOr<Answer>& answer);
absl::StatusOr<Rows> TakeRows(const absl::StatusOr<Answer>& answer);
absl::StatusOr<KeySnapshot> TakeSnapshot(const absl::StatusOr<Answer>& answer);

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_PAYLOAD_H_
