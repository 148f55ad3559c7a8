#include "proto/resolve.h"

#include "absl/strings/str_cat.h"

namespace gradkv {

absl::StatusOr<Resolved> Resolve(const Address& address, int flags) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int error =
      getaddrinfo(address.host.c_str(), absl::StrCat(address.port).c_str(), &hints, &first);
  if (error != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot resolve ", address.host, ": ", gai_strerror(error)));
  }
  return Resolved(first, freeaddrinfo);
}

}  // namespace gradkv
