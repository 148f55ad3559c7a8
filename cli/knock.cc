#include "cli/knock.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

#include "proto/resolve.h"
#include "tensor/status_macros.h"

namespace gradkv::cli {

absl::Status Knock(const Address& address, absl::Duration timeout) {
  GRADKV_ASSIGN_OR_RETURN(const Resolved found, Resolve(address));
  const timeval limit = absl::ToTimeval(timeout);
  int error = 0;
  for (const addrinfo* each = found.get(); each != nullptr; each = each->ai_next) {
    const int fd = socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const bool connected = fd >= 0 &&
                           setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit)) == 0 &&
                           connect(fd, each->ai_addr, each->ai_addrlen) == 0;
    error = errno == EINPROGRESS ? ETIMEDOUT : errno;  // How connect reports that limit.
    if (fd >= 0) close(fd);
    if (connected) return absl::OkStatus();
  }
  return absl::ErrnoToStatus(error, "cannot connect to " + address.ToString());
}

}  // namespace gradkv::cli
