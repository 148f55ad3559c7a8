#ifndef GRADKV_SERVER_IO_ENDPOINTS_H_
#define GRADKV_SERVER_IO_ENDPOINTS_H_

// Where a daemon listens, and what it tells the others.

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/address.h"
#include "server/io/file_descriptor.h"

namespace gradkv {

std::string HostName();

// Whether the address is this host's and nobody listens there. gRPC would only log the reason.
absl::Status CheckBindable(const Address& address);

struct TcpChoice {
  std::vector<Address> candidates;  // To try in order. None for a daemon without TCP.
  std::string reachable_host;       // The name or number by which other hosts reach them.
};

// An error if `listen` is given and cannot be bound. See Config for what happens without it.
absl::StatusOr<TcpChoice> ChooseTcp(const std::optional<Address>& listen,
                                    const std::optional<Address>& coordinator);

// Makes the socket's folder if it is missing, and removes a socket that a dead daemon left.
// Anything else at the path is an error.
absl::Status ClearSocketPath(const std::string& path);

// A Unix socket of that type, which accepts without blocking.
absl::StatusOr<FileDescriptor> ListenAt(const std::string& path, int type);

}  // namespace gradkv

#endif  // GRADKV_SERVER_IO_ENDPOINTS_H_
