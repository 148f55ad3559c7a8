#ifndef GRADKV_CLIENT_REFUSALS_H_
#define GRADKV_CLIENT_REFUSALS_H_

// Why a client did not get to its daemon, and what to change. gRPC calls every failed connection
// Unavailable, and tells the causes apart only in words.

#include "absl/status/status.h"
#include "client/settings.h"

namespace gradkv::client {

// For an RPC that the daemon itself has ended.
absl::Status Refused(const Settings& settings, const absl::Status& refusal);

// Fails if this client has broken off a TLS handshake, as it would again.
absl::Status CheckHandshake(const Settings& settings, const absl::Status& cause);

bool SawCertificate(const absl::Status& cause);

// Whether something took the connection, and closed it before any RPC.
bool IsHangUp(const absl::Status& cause);

// For a daemon that is known to use TLS, and hangs up on this client.
absl::Status HungUp(const Settings& settings, const absl::Status& cause);

absl::Status NoDaemon(const Settings& settings, const absl::Status& last_cause);

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_REFUSALS_H_
