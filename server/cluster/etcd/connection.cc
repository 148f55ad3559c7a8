#include "server/cluster/etcd/connection.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "etcd/etcd.grpc.pb.h"
#include "proto/channel.h"
#include "server/io/grpc_stream.h"

namespace gradkv {
namespace {

constexpr absl::Duration kRevokePatience = absl::Seconds(1);

// It has no keepalive pings: etcd hangs up on a client that sends more than one in 5 s.
std::shared_ptr<grpc::Channel> OpenEtcdChannel(const EtcdConfig& config, const Address& member) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // Or an old failure's backoff applies.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetMaxReceiveMessageSize(-1);
  const auto credentials = config.tls() ? grpc::SslCredentials({.pem_root_certs = config.ca,
                                                                .pem_private_key = config.key,
                                                                .pem_cert_chain = config.cert})
                                        : grpc::InsecureChannelCredentials();
  return grpc::CreateCustomChannel("dns:///" + member.ToString(), credentials, arguments);
}

void RequireLeader(grpc::ClientContext& context) { context.AddMetadata("hasleader", "true"); }

etcd::LeaseName NameOfLease(int64_t id) {
  etcd::LeaseName name;
  name.set_id(id);
  return name;
}

absl::Status WhyCanceled(const etcd::WatchResponse& response) {
  return absl::UnavailableError(absl::StrCat(
      "it has canceled the watch: ",
      response.compact_revision() > 0 ? "its history was compacted" : response.cancel_reason()));
}

class GrpcEtcdConnection final : public EtcdConnection {
 public:
  GrpcEtcdConnection(EventLoop& loop, std::shared_ptr<grpc::Channel> channel,
                     absl::Duration patience, Then<absl::Status> failed)
      : loop_(loop),
        channel_(std::move(channel)),
        patience_(patience),
        failed_(std::move(failed)) {}

  ~GrpcEtcdConnection() override {
    for (grpc::ClientContext* context : *calls_) context->TryCancel();
    if (watch_) watch_->Close(absl::CancelledError());
  }

  void Transact(etcd::TxnRequest request, Then<etcd::TxnResponse> then) override {
    calls_->insert(Start(std::move(request), patience_, std::move(then),
                         [this](const auto&... call) { kv_.async()->Txn(call...); }));
  }

  void Grant(int64_t seconds, Then<etcd::LeaseTerm> then) override {
    etcd::LeaseGrantRequest request;
    request.set_ttl(seconds);
    calls_->insert(Start(std::move(request), patience_, std::move(then),
                         [this](const auto&... call) { leases_.async()->LeaseGrant(call...); }));
  }

  void Renew(int64_t lease, Then<etcd::LeaseTerm> then) override {
    calls_->insert(
        Start(NameOfLease(lease), patience_, std::move(then),
              [this](const auto&... call) { leases_.async()->LeaseKeepAlive(call...); }));
  }

  void Revoke(int64_t lease) override {
    Start(NameOfLease(lease), kRevokePatience, Then<etcd::Revoked>([](const auto&) {}),
          [this](const auto&... call) { leases_.async()->LeaseRevoke(call...); });
  }

  void Watch(etcd::WatchRequest request, Then<etcd::WatchResponse> each) override {
    const auto end = [failed = failed_, open = std::weak_ptr(calls_)](const absl::Status& status) {
      if (!open.expired()) failed(status.ok() ? absl::UnavailableError("it hung up") : status);
    };
    auto deliver = [end, each = std::move(each),
                    open = std::weak_ptr(calls_)](const etcd::WatchResponse& response) {
      if (!open.expired()) response.canceled() ? end(WhyCanceled(response)) : each(response);
    };
    watch_ = ClientStream<etcd::WatchRequest, etcd::WatchResponse>::Start(
        loop_, {.on_message = std::move(deliver), .on_end = end},
        [this](grpc::ClientContext& context, auto* reactor) {
          RequireLeader(context);
          watches_.async()->Watch(&context, reactor);
        });
    watch_->Send(std::move(request));
  }

 private:
  // `bind` hands its arguments to a stub's method.
  template <typename Request, typename Response>
  grpc::ClientContext* Start(Request request, absl::Duration patience, Then<Response> then,
                             const auto& bind) {
    struct Call {
      std::shared_ptr<void> hold;
      Request request;
      Response response;
      grpc::ClientContext context;
    };
    auto* call = new Call{.hold = loop_.Hold(), .request = std::move(request)};
    RequireLeader(call->context);
    call->context.set_deadline(absl::ToChronoTime(absl::Now() + patience));
    const auto finish = [then = std::move(then), failed = failed_, open = std::weak_ptr(calls_)](
                            Call& done, const absl::Status& status) {
      if (open.expired()) return;
      open.lock()->erase(&done.context);
      status.ok() ? then(done.response) : failed(status);
    };
    bind(&call->context, &call->request, &call->response,
         [&loop = loop_, call, finish](const grpc::Status& status) {
           loop.Run([done = std::unique_ptr<Call>(call), finish, status = FromGrpc(status)] {
             finish(*done, status);
           });
         });
    return &call->context;
  }

  EventLoop& loop_;
  const std::shared_ptr<grpc::Channel> channel_;
  const absl::Duration patience_;
  const Then<absl::Status> failed_;
  etcd::KV::Stub kv_{channel_};
  etcd::Lease::Stub leases_{channel_};
  etcd::Watch::Stub watches_{channel_};

  // Those to cancel. Callbacks tell by this pointer whether the connection still exists.
  const std::shared_ptr<std::set<grpc::ClientContext*>> calls_ =
      std::make_shared<std::set<grpc::ClientContext*>>();
  SenderPtr<etcd::WatchRequest> watch_;
};

}  // namespace

std::unique_ptr<EtcdConnection> EtcdConnection::Open(EventLoop& loop, const EtcdConfig& config,
                                                     const Address& member, absl::Duration patience,
                                                     Then<absl::Status> failed) {
  return std::make_unique<GrpcEtcdConnection>(loop, OpenEtcdChannel(config, member), patience,
                                              std::move(failed));
}

}  // namespace gradkv
