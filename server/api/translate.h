#ifndef GRADKV_SERVER_API_TRANSLATE_H_
#define GRADKV_SERVER_API_TRANSLATE_H_

// From requests to the core's terms, with every check that needs no state.

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/protocol/call.h"

namespace gradkv {

// Fills in all but the call's id, rank, session and buffers. After an error, `call` can still be
// described.
absl::Status TranslateCall(const v1::Request& request, Call& call);

// Whether the call has a tensor to give. A broadcast has one only on its root.
bool HasInput(const Call& call);

size_t InputBytes(const Call& call);
size_t InputAlignment(const Call& call);

// Whether its key's or name's standing reservation has room for an inline worker's input.
bool HasStandingRoom(const Call& call);

absl::StatusOr<std::string> TranslateJobName(std::string_view name);
absl::StatusOr<v1::Elastic> TranslateElastic(const v1::Join& join);
absl::StatusOr<peer::Worker> TranslateWorker(const v1::Join& join);           // It has a rank.
absl::StatusOr<absl::Duration> TranslateTimeout(const v1::Request& request);  // 0 if not given.

}  // namespace gradkv

#endif  // GRADKV_SERVER_API_TRANSLATE_H_
