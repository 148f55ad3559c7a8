#ifndef GRADKV_SERVER_API_DESCRIPTOR_SOCKET_H_
#define GRADKV_SERVER_API_DESCRIPTOR_SOCKET_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "server/io/event_loop.h"
#include "server/io/file_descriptor.h"
#include "server/io/local_socket.h"
#include "server/io/poller.h"

namespace gradkv {

// A local client's connection to the descriptor socket. Unlike its gRPC stream, which a forked
// child keeps open, this closes when the client's own process ends. On the event loop.
class Lifeline {
 public:
  explicit Lifeline(FileDescriptor connection) : connection_(std::move(connection)) {}

  // Fails if the client is gone, or has let too many descriptors pile up.
  absl::Status Send(uint64_t id, const FileDescriptor& descriptor) const;

  // Whether the client has fallen behind in taking descriptors. Most of the room is then left.
  bool crowded() const;

  // Until the client's end closes.
  void Keep(std::shared_ptr<const void> object) { kept_.push_back(std::move(object)); }

 private:
  friend class DescriptorSocket;

  FileDescriptor connection_;
  std::function<void()> cut_;
  std::vector<std::shared_ptr<const void>> kept_;
};

// The plain Unix socket beside the gRPC one. Join in gradkv.proto describes its packets.
class DescriptorSocket {
 public:
  // On the loop. It may be destroyed only once the poller and the loop have stopped.
  static absl::StatusOr<std::unique_ptr<DescriptorSocket>> Open(std::string path, EventLoop& loop,
                                                                Poller& poller);

  // On the loop. A ticket works once. `cut` runs when the client's end closes.
  absl::StatusOr<std::shared_ptr<Lifeline>> Claim(std::string_view ticket,
                                                  std::function<void()> cut);

 private:
  explicit DescriptorSocket(Poller& poller) : poller_(poller) {}

  void Greet(FileDescriptor connection);
  void OnHangUp(int fd);

  Poller& poller_;
  std::unique_ptr<LocalSocket> socket_;

  struct Client {
    std::string ticket;
    std::shared_ptr<Lifeline> lifeline;
  };
  std::map<int, Client> clients_;  // By descriptor.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_API_DESCRIPTOR_SOCKET_H_
