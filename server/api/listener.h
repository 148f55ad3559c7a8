#ifndef GRADKV_SERVER_API_LISTENER_H_
#define GRADKV_SERVER_API_LISTENER_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/address.h"
#include "server/io/event_loop.h"
#include "server/io/stream.h"

namespace gradkv {

// Room for the largest frame of chunks, and for the view of the largest job.
inline constexpr int kMaxMessageBytes = 16 << 20;

// What answers the RPCs. Every call is made on the event loop.
class Handlers {
 public:
  virtual ~Handlers() = default;

  virtual Receiver<v1::Request> Session(SenderPtr<v1::Reply> sender) = 0;
  virtual Receiver<v1::peer::Frame> Link(SenderPtr<v1::Error> sender) = 0;
  virtual Receiver<v1::peer::Attendance> Attend(SenderPtr<v1::peer::ClusterState> sender) = 0;
  virtual v1::StatusReply Status() = 0;
  virtual void Drop(const std::string& job,
                    absl::AnyInvocable<void(const absl::Status&) &&> done) = 0;
};

// A daemon's gRPC server. It checks the token, and passes everything else to the handlers.
class Listener {
 public:
  struct Options {
    std::string socket;
    std::optional<Address> tcp;
    std::string token;  // Empty lets everybody in.
    absl::Duration liveness_timeout;
  };

  // Unavailable if an address is taken.
  static absl::StatusOr<std::unique_ptr<Listener>> Start(const Options& options, EventLoop& loop,
                                                         Handlers& handlers);

  // Gives replies a moment to go out, cancels what is left, and waits for it. Not on the loop.
  virtual ~Listener() = default;

  virtual int port() const = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_API_LISTENER_H_
