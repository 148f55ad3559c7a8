#include "server/io/local_socket.h"

#include <spdlog/spdlog.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "server/io/endpoints.h"
#include "tensor/status_macros.h"

namespace gradkv {

absl::StatusOr<std::unique_ptr<LocalSocket>> LocalSocket::Open(std::string path, int type,
                                                               EventLoop& loop, Poller& poller,
                                                               Accepted accepted) {
  GRADKV_RETURN_IF_ERROR(ClearSocketPath(path));
  GRADKV_ASSIGN_OR_RETURN(FileDescriptor listener, ListenAt(path, type));
  std::unique_ptr<LocalSocket> socket(
      new LocalSocket(std::move(path), std::move(listener), loop, poller, std::move(accepted)));
  if (!socket->Listen()) return absl::ErrnoToStatus(errno, "cannot watch " + socket->path_);
  return socket;
}

LocalSocket::LocalSocket(std::string path, FileDescriptor listener, EventLoop& loop, Poller& poller,
                         Accepted accepted)
    : path_(std::move(path)),
      listener_(std::move(listener)),
      loop_(loop),
      poller_(poller),
      accepted_(std::move(accepted)) {}

LocalSocket::~LocalSocket() { unlink(path_.c_str()); }

bool LocalSocket::Listen() {
  return poller_.Once(listener_.get(), EPOLLIN, [this] { Accept(); });
}

void LocalSocket::Accept() {
  FileDescriptor connection(
      accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  // Out of descriptors, the listener stays readable; trying again at once would spin.
  if (!connection.valid()) return loop_.After(absl::Milliseconds(100), [this] { Listen(); });
  Listen();
  if (Admits(connection)) accepted_(std::move(connection));
}

bool LocalSocket::Admits(const FileDescriptor& connection) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return false;
  if (peer.uid == geteuid() || peer.uid == 0) return true;
  if (std::exchange(last_refused_, peer.uid) != peer.uid) {
    spdlog::warn("refused process {} of uid {} at {}, which is only for uid {}", peer.pid, peer.uid,
                 path_, geteuid());
  }
  return false;
}

}  // namespace gradkv
