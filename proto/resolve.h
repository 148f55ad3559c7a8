#ifndef GRADKV_PROTO_RESOLVE_H_
#define GRADKV_PROTO_RESOLVE_H_

#include <netdb.h>

#include <memory>

#include "absl/status/statusor.h"
#include "proto/address.h"

namespace gradkv {

using Resolved = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

// The socket addresses of a host and port, for TCP. The flags are those of getaddrinfo.
absl::StatusOr<Resolved> Resolve(const Address& address, int flags = 0);

}  // namespace gradkv

#endif  // GRADKV_PROTO_RESOLVE_H_
