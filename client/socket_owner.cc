#include "client/socket_owner.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace gradkv::client {
namespace {

absl::Status NotOurs(const std::string& path, std::string_view cause) {
  return absl::PermissionDeniedError(
      absl::StrCat("uid ", geteuid(), " cannot use the socket ", path, " (", cause,
                   "); run the workers as the daemon's user, or connect over TCP"));
}

}  // namespace

absl::Status CheckPeer(int connection, const std::string& path, bool answered) {
  ucred peer = {};
  socklen_t size = sizeof(peer);
  if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot learn who listens on ", path));
  }
  const uid_t own = geteuid();
  if (own == 0 || peer.uid == own || (peer.uid == 0 && answered)) return absl::OkStatus();
  return NotOurs(path, absl::StrCat("it belongs to uid ", peer.uid));
}

absl::Status CheckListener(const std::string& path, bool answered) {
  const int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (connection < 0) return absl::ErrnoToStatus(errno, "cannot make a socket");
  const absl::Cleanup close_it = [connection] { close(connection); };
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  if (connect(connection, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0) {
    return CheckPeer(connection, path, answered);
  }
  return errno == EACCES ? NotOurs(path, "Permission denied") : absl::OkStatus();
}

}  // namespace gradkv::client
