#ifndef GRADKV_SERVER_PROTOCOL_READING_H_
#define GRADKV_SERVER_PROTOCOL_READING_H_

// The calls that only look at a store. They need no running job.

#include <memory>

#include "absl/status/statusor.h"
#include "server/protocol/call.h"
#include "server/store/stored_key.h"

namespace gradkv {

// The key that the call names, if its tensor, where it has one, fits.
absl::StatusOr<std::shared_ptr<StoredKey>> FindKey(const Store& store, const Call& call);

// Answers a pull or a list of keys at once. A key that is being updated counts as lost, so a
// running job holds such pulls back.
v1::Reply Read(const Store& store, const Call& call);

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_READING_H_
