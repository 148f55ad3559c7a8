#include "server/api/listener.h"

#include <grpc/grpc_security_constants.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/auth_context.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "gradkv/v1/gradkv.grpc.pb.h"
#include "gradkv/v1/peer.grpc.pb.h"
#include "health/health.pb.h"
#include "server/io/grpc_stream.h"

namespace gradkv {
namespace {

namespace peer = v1::peer;
using grpc::CallbackServerContext;

constexpr std::chrono::milliseconds kShutdownGrace(200);
constexpr absl::Duration kLeastHandshakeTime = absl::Seconds(20);
constexpr int kMostReflectionThreads = 16;  // Each of its streams has one, and needs no token.

bool IsLocal(const CallbackServerContext& context) {
  return absl::StartsWith(context.peer(), "unix:");
}

Caller CallerOf(const CallbackServerContext& context) {
  const auto header = [&context](const char* name) -> std::optional<std::string_view> {
    const auto found = context.client_metadata().find(name);
    if (found == context.client_metadata().end()) return std::nullopt;
    return std::string_view(found->second.data(), found->second.size());
  };
  const std::shared_ptr<const grpc::AuthContext> tls = context.auth_context();
  return {.local = IsLocal(context),
          .certified = tls && !tls->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME).empty(),
          .authorization = header(kTokenHeader),
          .protocol = header(kProtocolHeader)};
}

// Lets a caller in, and takes its RPC to the loop.
struct Door {
  // `accept` takes the caller's access and its sender.
  template <typename In, typename Out>
  grpc::ServerBidiReactor<In, Out>* Stream(const CallbackServerContext& context, Access needed,
                                           Outbox<Out> outbox, auto accept) const {
    // gRPC times a ping from when it is written, which is never if a frozen caller's socket is
    // full. On TCP it has the kernel time that; on a Unix socket nobody else does.
    const absl::Duration patience =
        IsLocal(context) ? options.liveness_timeout : absl::InfiniteDuration();
    const absl::StatusOr<Access> access = options.guard.Admit(CallerOf(context), needed);
    return ServerStream<In, Out>::Start(
        loop, access.status(), patience, std::move(outbox),
        [accept, access](SenderPtr<Out> sender) { return accept(*access, std::move(sender)); });
  }

  template <typename In, typename Out>
  grpc::ServerBidiReactor<In, Out>* PeerStream(
      const CallbackServerContext& context,
      Receiver<In> (Handlers::*accept)(SenderPtr<Out>)) const {
    return Stream<In, Out>(context, Access::kFull, {},
                           [this, accept](Access, SenderPtr<Out> sender) {
                             return (handlers.*accept)(std::move(sender));
                           });
  }

  template <typename Request, typename Reply>
  grpc::ServerUnaryReactor* Unary(CallbackServerContext& context, Access needed,
                                  void (Handlers::*handle)(const Request&, Respond<Reply>),
                                  const Request* request, Reply* reply) const {
    grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
    const auto respond = [reactor, reply](absl::StatusOr<Reply> outcome) {
      if (outcome.ok()) *reply = std::move(*outcome);
      reactor->Finish(ToGrpc(outcome.status()));
    };
    if (const auto access = options.guard.Admit(CallerOf(context), needed); access.ok()) {
      loop.Run([this, handle, request, respond] { (handlers.*handle)(*request, respond); });
    } else {
      respond(access.status());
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

  grpc::ServerUnaryReactor* Hello(CallbackServerContext* context, const v1::HelloRequest* request,
                                  v1::HelloReply* reply) override {
    return door_.Unary(*context, Access::kRead, &Handlers::Hello, request, reply);
  }

  grpc::ServerBidiReactor<v1::Request, v1::Reply>* Session(
      CallbackServerContext* context) override {
    return door_.Stream<v1::Request>(*context, Access::kRead,
                                     Outbox<v1::Reply>(door_.options.memory_limit),
                                     std::bind_front(&Handlers::Session, &door_.handlers));
  }

  grpc::ServerUnaryReactor* GetStatus(CallbackServerContext* context,
                                      const v1::StatusRequest* request,
                                      v1::StatusReply* reply) override {
    return door_.Unary(*context, Access::kRead, &Handlers::GetStatus, request, reply);
  }

  grpc::ServerUnaryReactor* DropJob(CallbackServerContext* context,
                                    const v1::DropJobRequest* request,
                                    v1::DropJobReply* reply) override {
    return door_.Unary(*context, Access::kFull, &Handlers::DropJob, request, reply);
  }

  grpc::ServerUnaryReactor* Probe(CallbackServerContext* context, const v1::ProbeRequest* request,
                                  v1::ProbeReply* reply) override {
    return door_.Unary(*context, Access::kFull, &Handlers::Probe, request, reply);
  }

 private:
  const Door& door_;
};

class PeerService final : public peer::Peer::CallbackService {
 public:
  explicit PeerService(const Door& door) : door_(door) {}

  grpc::ServerBidiReactor<peer::Frame, v1::Error>* Link(CallbackServerContext* context) override {
    return door_.PeerStream(*context, &Handlers::Link);
  }

  grpc::ServerBidiReactor<peer::Ballast, peer::Receipt>* Absorb(
      CallbackServerContext* context) override {
    return door_.PeerStream(*context, &Handlers::Absorb);
  }

 private:
  const Door& door_;
};

class CoordinatorService final : public peer::Coordinator::CallbackService {
 public:
  explicit CoordinatorService(const Door& door) : door_(door) {}

  grpc::ServerBidiReactor<peer::Attendance, peer::ClusterState>* Attend(
      CallbackServerContext* context) override {
    return door_.PeerStream(*context, &Handlers::Attend);
  }

 private:
  const Door& door_;
};

// A certificate is verified but not required, so that the guard can say what is missing, and can
// let in the read-only token without one.
std::shared_ptr<grpc::ServerCredentials> TcpCredentials(const Listener::Options& options) {
  if (!options.tls.enabled()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions tls(options.guard.wants_certificate
                                            ? GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY
                                            : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
  tls.pem_root_certs = options.tls.ca;
  tls.pem_key_cert_pairs.push_back({options.tls.key, options.tls.cert});
  return grpc::SslServerCredentials(tls);
}

// One gRPC server, with all the services.
class Entrance {
 public:
  explicit Entrance(const Door& door) : door_(door) {}

  // `listen` gives the builder its port. False if that cannot be had.
  bool Open(absl::FunctionRef<void(grpc::ServerBuilder&)> listen) {
    const Listener::Options& options = door_.options;
    static std::once_flag once;
    std::call_once(once, [] {
      grpc::EnableDefaultHealthCheckService(true);
      google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
      grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    });
    grpc::ServerBuilder builder;
    builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMostReflectionThreads));
    builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS,
                               options.most_tcp_connections);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS,
                               static_cast<int>(absl::ToInt64Milliseconds(
                                   std::max(kLeastHandshakeTime, options.liveness_timeout))));
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    for (const auto& [name, value] : KeepaliveArguments(options.liveness_timeout)) {
      builder.AddChannelArgument(name, value);
    }
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);  // Callers may ping us too.
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    listen(builder);
    builder.RegisterService(&store_).RegisterService(&peer_).RegisterService(&coordinator_);
    server_ = builder.BuildAndStart();
    if (!server_) return false;
    server_->GetHealthCheckService()->SetServingStatus(v1::Store::service_full_name(), true);
    return true;
  }

  void ReportUnhealthy() {
    if (server_) server_->GetHealthCheckService()->Shutdown();
  }

  void Shut(std::chrono::system_clock::time_point deadline) {
    if (server_) server_->Shutdown(deadline);
  }

 private:
  const Door& door_;
  StoreService store_{door_};
  PeerService peer_{door_};
  CoordinatorService coordinator_{door_};
  std::unique_ptr<grpc::Server> server_;
};

// TCP has a server of its own, because gRPC aborts if one with a passive listener cannot bind.
class GrpcListener final : public Listener {
 public:
  GrpcListener(const Options& options, EventLoop& loop, Handlers& handlers)
      : door_{options, loop, handlers} {}

  ~GrpcListener() override {
    const auto deadline = std::chrono::system_clock::now() + kShutdownGrace;
    local_.Shut(deadline);
    tcp_.Shut(deadline);
  }

  bool Open() {
    const Options& options = door_.options;
    const auto on_tcp = [&](grpc::ServerBuilder& builder) {
      builder.AddListeningPort(options.tcp->ToString(), TcpCredentials(options), &port_);
    };
    const auto passively = [this](grpc::ServerBuilder& builder) {
      builder.experimental().AddPassiveListener(grpc::InsecureServerCredentials(), passive_);
    };
    return (!options.tcp || tcp_.Open(on_tcp)) && local_.Open(passively);
  }

  void ServeLocal(FileDescriptor connection) override {
    if (passive_->AcceptConnectedFd(connection.get()).ok()) connection.Release();
  }

  void ReportUnhealthy() override {
    local_.ReportUnhealthy();
    tcp_.ReportUnhealthy();
  }

  int port() const override { return port_; }

 private:
  const Door door_;
  Entrance tcp_{door_};
  Entrance local_{door_};
  std::unique_ptr<grpc::experimental::PassiveListener> passive_;
  int port_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Start(const Options& options, EventLoop& loop,
                                                          Handlers& handlers) {
  auto listener = std::make_unique<GrpcListener>(options, loop, handlers);
  if (listener->Open()) return listener;
  return absl::UnavailableError(options.tcp ? "cannot listen on " + options.tcp->ToString()
                                            : "cannot start gRPC");
}

}  // namespace gradkv
