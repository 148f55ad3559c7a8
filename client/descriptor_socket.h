#ifndef GRADKV_CLIENT_DESCRIPTOR_SOCKET_H_
#define GRADKV_CLIENT_DESCRIPTOR_SOCKET_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tensor/buffer.h"

namespace gradkv::client {

// The socket on which a daemon sends shared memory. The daemon takes its closing for this
// worker's death, so no child process inherits it.
class DescriptorSocket {
 public:
  // `socket_path` is the daemon's gRPC socket. No wait on the socket lasts beyond `patience`.
  static absl::StatusOr<std::unique_ptr<DescriptorSocket>> Connect(const std::string& socket_path,
                                                                   absl::Duration patience);

  DescriptorSocket(const DescriptorSocket&) = delete;
  DescriptorSocket& operator=(const DescriptorSocket&) = delete;
  ~DescriptorSocket();

  const std::string& ticket() const { return ticket_; }

  // The next descriptor, which must have this id. The caller closes it.
  absl::StatusOr<int> Receive(uint64_t id) const;

  // Maps the next segment, which must be this one. It is unmapped with the last Buffer.
  absl::StatusOr<Buffer> Map(uint64_t id, size_t size) const;

 private:
  explicit DescriptorSocket(int socket) : socket_(socket) {}

  const int socket_;
  std::string ticket_;
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_DESCRIPTOR_SOCKET_H_
