#ifndef GRADKV_CLIENT_SOCKET_OWNER_H_
#define GRADKV_CLIENT_SOCKET_OWNER_H_

// Makes sure that the daemon behind a Unix socket is this user's. Anyone can listen in /tmp.

#include <string>

#include "absl/status/status.h"
#include "proto/address.h"

namespace gradkv::client {

// Fails unless the socket's folder is missing, or is this user's and closed to others' writes.
absl::Status CheckSocketFolder(const std::string& socket_path);

// Root may use any daemon. Root's own is trusted, if it has `answered` this user.
absl::Status CheckPeer(int connection, const std::string& path, bool answered = true);

// Whether an RPC that ended so reached a server, which may have refused it.
bool WasAnswered(const absl::Status& status);

// Comes after an RPC, since the socket may have appeared during it. gRPC does not say whom it has
// reached, so this connects once more. A TCP address passes, as does a socket with nobody there.
absl::Status CheckOwner(const Address& address, bool answered);

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_SOCKET_OWNER_H_
