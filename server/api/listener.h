#ifndef GRADKV_SERVER_API_LISTENER_H_
#define GRADKV_SERVER_API_LISTENER_H_

#include <cstddef>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/address.h"
#include "proto/credentials.h"
#include "server/api/guard.h"
#include "server/io/event_loop.h"
#include "server/io/file_descriptor.h"
#include "server/io/inquirer.h"
#include "server/io/stream.h"

namespace gradkv {

// What answers the RPCs. Every call is made on the event loop.
class Handlers {
 public:
  virtual ~Handlers() = default;

  virtual Receiver<v1::Request> Session(Access access, SenderPtr<v1::Reply> sender) = 0;
  virtual Receiver<v1::peer::Frame> Link(SenderPtr<v1::Error> sender) = 0;
  virtual Receiver<v1::peer::Attendance> Attend(SenderPtr<v1::peer::ClusterState> sender) = 0;
  virtual Receiver<v1::peer::Ballast> Absorb(SenderPtr<v1::peer::Receipt> sender) = 0;

  virtual void Hello(const v1::HelloRequest& request, Respond<v1::HelloReply> respond) = 0;
  virtual void GetStatus(const v1::StatusRequest& request, Respond<v1::StatusReply> respond) = 0;
  virtual void DropJob(const v1::DropJobRequest& request, Respond<v1::DropJobReply> respond) = 0;
  virtual void Probe(const v1::ProbeRequest& request, Respond<v1::ProbeReply> respond) = 0;
};

// A daemon's gRPC server. It answers for health and reflection itself, and passes on to the
// handlers what the guard lets in.
class Listener {
 public:
  struct Options {
    std::optional<Address> tcp;
    Tls tls;
    Guard guard;
    absl::Duration liveness_timeout;
    size_t memory_limit;
    int most_tcp_connections;  // With or without credentials.
  };

  // Unavailable if the address is taken.
  static absl::StatusOr<std::unique_ptr<Listener>> Start(const Options& options, EventLoop& loop,
                                                         Handlers& handlers);

  // Gives replies a moment to go out, cancels what is left, and waits for it. Not on the loop.
  virtual ~Listener() = default;

  virtual void ServeLocal(FileDescriptor connection) = 0;
  virtual void ReportUnhealthy() = 0;  // For good.

  virtual int port() const = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_API_LISTENER_H_
