#ifndef GRADKV_CLIENT_STREAM_H_
#define GRADKV_CLIENT_STREAM_H_

#include <functional>
#include <memory>
#include <thread>

#include "absl/status/status.h"
#include "client/hello.h"
#include "client/settings.h"
#include "gradkv/v1/gradkv.pb.h"

namespace gradkv::client {

// The frames of one session, and the thread that receives them. Thread-safe.
//
// No caller ever waits for the network. A blocking write would not do: gRPC times a ping only once
// it is written, so when a frozen daemon's socket is full, that write would never return.
class Stream {
 public:
  // These run on the stream's thread, and may call Queue and Flush.
  struct Listener {
    std::function<void(v1::Reply)> on_reply;
    std::function<bool()> expects_reply;
    std::function<void(const absl::Status& cause)> on_end;  // Once, and last.
  };

  Stream(const Settings& settings, Greeting greeting, Listener listener);

  // Cancels the RPC and waits for `on_end`. Not for the stream's own thread.
  void Stop();

  // From `on_reply`, with the socket that the Join has brought. It carries all later frames, and
  // the RPC only tells of the end.
  absl::Status Divert(int socket);

  // Frames go out in the order queued, from the next Flush on. After the end they are dropped.
  void Queue(v1::Request frame);
  void Flush();

 private:
  class Rpc;

  std::shared_ptr<Rpc> rpc_;
  std::thread thread_;
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_STREAM_H_
