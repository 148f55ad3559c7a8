#include "server/api/listener.h"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "gradkv/v1/gradkv.grpc.pb.h"
#include "gradkv/v1/peer.grpc.pb.h"
#include "server/io/grpc_stream.h"

namespace gradkv {
namespace {

namespace peer = v1::peer;
using grpc::CallbackServerContext;

constexpr std::chrono::milliseconds kShutdownGrace(200);

// Takes as long wherever the first difference is.
bool SecretsEqual(std::string_view a, std::string_view b) {
  if (a.size() != b.size()) return false;
  unsigned difference = 0;
  for (size_t i = 0; i < a.size(); ++i) difference |= static_cast<unsigned char>(a[i] ^ b[i]);
  return difference == 0;
}

bool IsLocal(const CallbackServerContext& context) {
  return absl::StartsWith(context.peer(), "unix:");
}

// Lets a caller in, and takes its RPC to the loop.
struct Door {
  absl::Status Admit(const CallbackServerContext& context) const {
    // The socket's permissions guard local callers.
    if (options.token.empty() || IsLocal(context)) return absl::OkStatus();
    const auto given = context.client_metadata().find(kTokenHeader);
    if (given == context.client_metadata().end()) {
      return absl::UnauthenticatedError("the daemon wants a token, and none was given");
    }
    if (!SecretsEqual({given->second.data(), given->second.size()}, kTokenPrefix + options.token)) {
      return absl::UnauthenticatedError("the token is not the daemon's");
    }
    return absl::OkStatus();
  }

  template <typename In, typename Out>
  grpc::ServerBidiReactor<In, Out>* Stream(const CallbackServerContext& context,
                                           Receiver<In> (Handlers::*accept)(SenderPtr<Out>)) const {
    // gRPC times a ping from when it is written, which is never if a frozen caller's socket is
    // full. On TCP it has the kernel time that; on a Unix socket nobody else does.
    const absl::Duration patience =
        IsLocal(context) ? options.liveness_timeout : absl::InfiniteDuration();
    return ServerStream<In, Out>::Start(
        loop, Admit(context), patience,
        [this, accept](SenderPtr<Out> sender) { return (handlers.*accept)(std::move(sender)); });
  }

  // `handle` gets a function that ends the RPC.
  grpc::ServerUnaryReactor* Unary(CallbackServerContext& context, auto handle) const {
    grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
    const auto finish = [reactor](const absl::Status& status) { reactor->Finish(ToGrpc(status)); };
    if (const absl::Status admitted = Admit(context); !admitted.ok()) {
      finish(admitted);
    } else {
      loop.Run([handle = std::move(handle), finish] { handle(finish); });
    }
    return reactor;
  }

  const Listener::Options options;
  EventLoop& loop;
  Handlers& handlers;
};

class StoreService final : public v1::Store::CallbackService {
 public:
  explicit StoreService(const Door& door) : door_(door) {}

  grpc::ServerUnaryReactor* Hello(CallbackServerContext* context,
                                  const v1::HelloRequest* /*request*/,
                                  v1::HelloReply* reply) override {
    return door_.Unary(*context, [this, reply](const auto& finish) {
      reply->set_liveness_seconds(absl::ToDoubleSeconds(door_.options.liveness_timeout));
      finish(absl::OkStatus());
    });
  }

  grpc::ServerBidiReactor<v1::Request, v1::Reply>* Session(
      CallbackServerContext* context) override {
    return door_.Stream(*context, &Handlers::Session);
  }

  grpc::ServerUnaryReactor* GetStatus(CallbackServerContext* context,
                                      const v1::StatusRequest* /*request*/,
                                      v1::StatusReply* reply) override {
    return door_.Unary(*context, [this, reply](const auto& finish) {
      *reply = door_.handlers.Status();
      finish(absl::OkStatus());
    });
  }

  grpc::ServerUnaryReactor* DropJob(CallbackServerContext* context,
                                    const v1::DropJobRequest* request,
                                    v1::DropJobReply* /*reply*/) override {
    return door_.Unary(*context, [this, request](const auto& finish) {
      door_.handlers.Drop(request->job(), finish);
    });
  }

 private:
  const Door& door_;
};

class PeerService final : public peer::Peer::CallbackService {
 public:
  explicit PeerService(const Door& door) : door_(door) {}

  grpc::ServerBidiReactor<peer::Frame, v1::Error>* Link(CallbackServerContext* context) override {
    return door_.Stream(*context, &Handlers::Link);
  }

 private:
  const Door& door_;
};

class CoordinatorService final : public peer::Coordinator::CallbackService {
 public:
  explicit CoordinatorService(const Door& door) : door_(door) {}

  grpc::ServerBidiReactor<peer::Attendance, peer::ClusterState>* Attend(
      CallbackServerContext* context) override {
    return door_.Stream(*context, &Handlers::Attend);
  }

 private:
  const Door& door_;
};

class GrpcListener final : public Listener {
 public:
  GrpcListener(const Options& options, EventLoop& loop, Handlers& handlers)
      : door_{options, loop, handlers} {
    grpc::ServerBuilder builder;
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    for (const auto& [name, value] : KeepaliveArguments(options.liveness_timeout)) {
      builder.AddChannelArgument(name, value);
    }
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);  // Callers may ping us too.
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    builder.AddListeningPort(UnixUri(options.socket), grpc::InsecureServerCredentials());
    if (options.tcp) {
      builder.AddListeningPort(options.tcp->ToString(), grpc::InsecureServerCredentials(), &port_);
    }
    builder.RegisterService(&store_).RegisterService(&peer_).RegisterService(&coordinator_);
    server_ = builder.BuildAndStart();
  }

  ~GrpcListener() override {
    if (server_) server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  }

  bool started() const { return server_ != nullptr; }
  int port() const override { return port_; }

 private:
  const Door door_;
  StoreService store_{door_};
  PeerService peer_{door_};
  CoordinatorService coordinator_{door_};
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Start(const Options& options, EventLoop& loop,
                                                          Handlers& handlers) {
  auto listener = std::make_unique<GrpcListener>(options, loop, handlers);
  if (listener->started()) return listener;
  return absl::UnavailableError(absl::StrCat("cannot listen on ", options.socket,
                                             options.tcp ? " and " + options.tcp->ToString() : ""));
}

}  // namespace gradkv
