#ifndef GRADKV_SERVER_PROTOCOL_READING_H_
#define GRADKV_SERVER_PROTOCOL_READING_H_

// The calls that only look at this host's store. They need no running job.

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "server/protocol/call.h"
#include "server/store/stored_key.h"

namespace gradkv {

// The key that the call names, if the call and its tensor fit it.
absl::StatusOr<std::shared_ptr<StoredKey>> FindKey(const Store& store, const Call& call);

// Whether Read can answer the call, or refuse it for a fault of its own.
bool IsLocalRead(const Store& store, const Call& call);

// Answers at once, as if the store will not change again. A key that is being updated counts as
// lost, so a running job holds such calls back.
v1::Reply Read(const Store& store, const Call& call);

// The first keys, in order of name.
google::protobuf::RepeatedPtrField<v1::KeyInfo> ListKeys(const Store& store, size_t most);

// The key's current value, which stays as it is while the Cord lives.
absl::StatusOr<absl::Cord> PinValue(const StoredKey& key);

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_READING_H_
