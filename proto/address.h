#ifndef GRADKV_PROTO_ADDRESS_H_
#define GRADKV_PROTO_ADDRESS_H_

// Where a daemon is.

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace gradkv {

struct Address {
  // "unix:PATH", "HOST:PORT" or "[IPV6]:PORT". InvalidArgument for anything else.
  static absl::StatusOr<Address> Parse(std::string_view text);

  bool is_unix() const { return !path.empty(); }
  std::string ToString() const;  // As Parse reads it.

  std::string path;
  std::string host;
  int port = 0;
};

// The socket of a bare `gradkv serve` by this user.
std::string DefaultSocketPath();

// GRADKV_ADDRESS, or else the default socket.
std::string DefaultAddress();

// The descriptor socket that goes with a daemon's Unix socket, and the size of its tickets.
std::string DescriptorSocketPath(std::string_view socket_path);
inline constexpr size_t kTicketBytes = 16;

}  // namespace gradkv

#endif  // GRADKV_PROTO_ADDRESS_H_
