#include "cli/knock.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace gradkv::cli {

absl::Status Knock(const Address& address, absl::Duration timeout) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const std::string port = absl::StrCat(address.port);
  if (const int error = getaddrinfo(address.host.c_str(), port.c_str(), &hints, &found)) {
    return absl::NotFoundError(
        absl::StrCat("cannot look up ", address.host, ": ", gai_strerror(error)));
  }
  const absl::Cleanup release = [found] { freeaddrinfo(found); };
  const timeval limit = absl::ToTimeval(timeout);
  int error = 0;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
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
