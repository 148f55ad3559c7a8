#include "client/socket_owner.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

absl::Status NotOurs(const std::string& path, std::string_view cause) {
  return absl::PermissionDeniedError(
      absl::StrCat("uid ", geteuid(), " cannot use the socket ", path, " (", cause,
                   "); run as the daemon's user, or connect over TCP"));
}

}  // namespace

absl::Status CheckSocketFolder(const std::string& socket_path) {
  const std::string folder = std::filesystem::path(socket_path).parent_path();
  struct stat info = {};
  if (lstat(folder.c_str(), &info) != 0) return absl::OkStatus();
  if (S_ISDIR(info.st_mode) && info.st_uid == geteuid() &&
      (info.st_mode & (S_IWGRP | S_IWOTH)) == 0) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(
      absl::StrCat(folder, " is not a private folder of this user, so its daemon may be someone ",
                   "else's; remove the folder, or set GRADKV_ADDRESS to a socket elsewhere"));
}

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

bool WasAnswered(const absl::Status& status) {
  return !absl::IsDeadlineExceeded(status) && !absl::IsUnavailable(status);
}

absl::Status CheckOwner(const Address& address, bool answered) {
  if (!address.is_unix()) return absl::OkStatus();
  const std::string& path = address.path;
  if (path == DefaultSocketPath()) GRADKV_RETURN_IF_ERROR(CheckSocketFolder(path));
  const int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (connection < 0) return absl::ErrnoToStatus(errno, "cannot make a socket");
  const absl::Cleanup close_it = [connection] { close(connection); };
  sockaddr_un target = {.sun_family = AF_UNIX};
  path.copy(target.sun_path, sizeof(target.sun_path) - 1);
  if (connect(connection, reinterpret_cast<const sockaddr*>(&target), sizeof(target)) == 0) {
    return CheckPeer(connection, path, answered);
  }
  return errno == EACCES ? NotOurs(path, "Permission denied") : absl::OkStatus();
}

}  // namespace gradkv::client
