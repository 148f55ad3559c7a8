#ifndef GRADKV_CLIENT_SOCKET_OWNER_H_
#define GRADKV_CLIENT_SOCKET_OWNER_H_

// Makes sure that the daemon behind a Unix socket is this user's. Anyone can listen in /tmp.

#include <string>

#include "absl/status/status.h"

namespace gradkv::client {

// Root may use any daemon. Root's own is trusted, if it has `answered` this user.
absl::Status CheckPeer(int connection, const std::string& path, bool answered = true);

// gRPC does not say whom it has reached, so this connects once more. Nobody may be there.
absl::Status CheckListener(const std::string& path, bool answered);

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_SOCKET_OWNER_H_
