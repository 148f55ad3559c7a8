#ifndef GRADKV_SERVER_IO_STREAM_H_
#define GRADKV_SERVER_IO_STREAM_H_

// The two ends of a stream of messages, as the daemon's core sees them: on the event loop, and
// with no gRPC in sight.

#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "gradkv/v1/peer.pb.h"
#include "proto/address.h"

namespace gradkv {

// What a daemon takes from a caller: room for the largest frame of chunks, and for the view of the
// largest job.
inline constexpr int kMaxMessageBytes = 16 << 20;

template <typename Message>
class Sender {
 public:
  virtual ~Sender() = default;

  // Queues the message, or drops it if the stream is closed or broken.
  virtual void Send(Message message) = 0;

  // Ends the stream after what is queued. Only a caller that closes with an error does not wait.
  virtual void Close(const absl::Status& status) = 0;
};

template <typename Message>
using SenderPtr = std::shared_ptr<Sender<Message>>;

// Destroyed after `on_end`, which runs once.
template <typename Message>
struct Receiver {
  absl::AnyInvocable<void(Message)> on_message;

  // A caller gets the stream's status. For the daemon that was called the status says nothing, and
  // the stream must still be closed.
  absl::AnyInvocable<void(const absl::Status&)> on_end;
};

// Opens streams to other daemons, each on a connection of its own. They fail at once if nobody
// listens. A `watched` one also fails when the other end is silent for the liveness timeout.
class Dialer {
 public:
  virtual ~Dialer() = default;

  virtual SenderPtr<v1::peer::Frame> Link(const Address& address, bool watched,
                                          Receiver<v1::Error> receiver) = 0;
  virtual SenderPtr<v1::peer::Attendance> Attend(const Address& address,
                                                 Receiver<v1::peer::ClusterState> receiver) = 0;
  virtual SenderPtr<v1::Request> Session(const Address& address, Receiver<v1::Reply> receiver) = 0;

  // Cancels every stream that is open.
  virtual void HangUp() = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_IO_STREAM_H_
