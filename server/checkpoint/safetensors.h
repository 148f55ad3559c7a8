#ifndef GRADKV_SERVER_CHECKPOINT_SAFETENSORS_H_
#define GRADKV_SERVER_CHECKPOINT_SAFETENSORS_H_

// The safetensors format: a header's length in 8 bytes, the header in JSON, and the tensors' bytes
// with no gaps. Neither direction copies the tensors.

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "server/store/fields.h"

namespace gradkv {

// Each tensor lies at a multiple of its element size, so that readers can map it.
absl::StatusOr<absl::Cord> EncodeSafetensors(const Fields& tensors);

absl::StatusOr<Fields> DecodeSafetensors(const absl::Cord& file);

}  // namespace gradkv

#endif  // GRADKV_SERVER_CHECKPOINT_SAFETENSORS_H_
