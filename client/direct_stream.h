#ifndef GRADKV_CLIENT_DIRECT_STREAM_H_
#define GRADKV_CLIENT_DIRECT_STREAM_H_

#include <atomic>
#include <functional>
#include <memory>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "gradkv/v1/gradkv.pb.h"
#include "proto/framed_socket.h"

namespace gradkv::client {

// The socket that Join.direct describes, and the thread that reads it. Callers write to it
// themselves, and leave to that thread what does not fit. Thread-safe.
class DirectStream {
 public:
  // These run on the stream's thread, and may call Queue and Flush.
  struct Listener {
    std::function<void(v1::Reply)> on_reply;
    std::function<void()> on_malformed;
  };

  // Takes over the descriptor.
  static absl::StatusOr<std::unique_ptr<DirectStream>> Start(int socket, Listener listener);

  ~DirectStream();  // Only after Finish.

  void Queue(const v1::Request& frame);
  void Flush();

  // Returns when the replies that have come are delivered. Later frames are dropped.
  void Finish();

 private:
  DirectStream(int socket, Listener listener);

  void Run();

  const Listener listener_;
  absl::Mutex write_mutex_;
  FramedSocket socket_;
  std::atomic<bool> backlog_ = false;
  const int wake_;  // An eventfd, for when a backlog begins.
  std::thread thread_;
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_DIRECT_STREAM_H_
