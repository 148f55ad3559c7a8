#ifndef GRADKV_SERVER_PROTOCOL_HOMES_PACKED_PUSH_H_
#define GRADKV_SERVER_PROTOCOL_HOMES_PACKED_PUSH_H_

// An asynchronous push in compressed form: for each block of the tensor, the length of its encoding
// and then that. For any thread.

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "server/store/key_definition.h"
#include "tensor/buffer.h"

namespace gradkv {

// A push with a retry id is not, for its repeat would leave a trace in the residual. Nor is a
// reader's, which may come when no run holds residuals.
bool IsPacked(const KeyDefinition& key, int32_t rank, uint64_t retry_id);

absl::Cord Pack(const KeyDefinition& key, const Buffer& values, float* residual);

// Gives `use` one block after another, with its offset. InvalidArgument if it is malformed.
absl::Status Unpack(const KeyDefinition& key, absl::Cord packed,
                    absl::FunctionRef<void(size_t, const absl::Cord&)> use);

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_HOMES_PACKED_PUSH_H_
