#ifndef GRADKV_SERVER_IO_LOCAL_SOCKET_H_
#define GRADKV_SERVER_IO_LOCAL_SOCKET_H_

#include <sys/types.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/io/event_loop.h"
#include "server/io/file_descriptor.h"
#include "server/io/poller.h"

namespace gradkv {

// A listening Unix socket that lets in only this process's user and root, whatever becomes of the
// permissions of its file.
class LocalSocket {
 public:
  using Accepted = std::function<void(FileDescriptor)>;  // On the loop. It does not block.

  // On the loop. `type` is SOCK_STREAM or SOCK_SEQPACKET.
  static absl::StatusOr<std::unique_ptr<LocalSocket>> Open(std::string path, int type,
                                                           EventLoop& loop, Poller& poller,
                                                           Accepted accepted);

  // Only once the poller and the loop have stopped.
  ~LocalSocket();

 private:
  LocalSocket(std::string path, FileDescriptor listener, EventLoop& loop, Poller& poller,
              Accepted accepted);

  bool Listen();
  void Accept();
  bool Admits(const FileDescriptor& connection);

  const std::string path_;
  const FileDescriptor listener_;
  EventLoop& loop_;
  Poller& poller_;
  const Accepted accepted_;
  std::optional<uid_t> last_refused_;  // So that a client that keeps trying is logged once.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_IO_LOCAL_SOCKET_H_
