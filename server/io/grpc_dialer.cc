#include "server/io/grpc_dialer.h"

#include <cstdint>
#include <functional>
#include <map>
#include <utility>

#include "absl/time/clock.h"
#include "gradkv/v1/gradkv.grpc.pb.h"
#include "gradkv/v1/peer.grpc.pb.h"
#include "server/io/grpc_stream.h"

namespace gradkv {
namespace {

namespace peer = v1::peer;

class GrpcDialer final : public Dialer, public Inquirer {
 public:
  GrpcDialer(EventLoop& loop, Credentials credentials, absl::Duration liveness)
      : loop_(loop), credentials_(std::move(credentials)), liveness_(liveness) {}

  SenderPtr<peer::Frame> Link(const Address& address, bool watched,
                              Receiver<v1::Error> receiver) override {
    peer::Peer::Stub stub(OpenChannel(address, credentials_.tls, liveness_, /*pings=*/watched));
    return Open<peer::Frame>(std::move(receiver), [&stub](auto* context, auto* reactor) {
      stub.async()->Link(context, reactor);
    });
  }

  SenderPtr<peer::Attendance> Attend(const Address& address,
                                     Receiver<peer::ClusterState> receiver) override {
    peer::Coordinator::Stub stub(OpenChannel(address, credentials_.tls, liveness_));
    return Open<peer::Attendance>(std::move(receiver), [&stub](auto* context, auto* reactor) {
      stub.async()->Attend(context, reactor);
    });
  }

  SenderPtr<v1::Request> Session(const Address& address, Receiver<v1::Reply> receiver) override {
    v1::Store::Stub stub(OpenChannel(address, credentials_.tls, liveness_));
    return Open<v1::Request>(std::move(receiver), [&stub](auto* context, auto* reactor) {
      stub.async()->Session(context, reactor);
    });
  }

  void GetStatus(const Address& address, const v1::StatusRequest& request, absl::Duration timeout,
                 Respond<v1::StatusReply> respond) override {
    Ask(address, request, timeout, std::move(respond),
        [](auto* stub, const auto&... arguments) { stub->GetStatus(arguments...); });
  }

  void Probe(const Address& address, const v1::ProbeRequest& request, absl::Duration timeout,
             Respond<v1::ProbeReply> respond) override {
    Ask(address, request, timeout, std::move(respond),
        [](auto* stub, const auto&... arguments) { stub->Probe(arguments...); });
  }

  SenderPtr<peer::Ballast> Absorb(const Address& address,
                                  Receiver<peer::Receipt> receiver) override {
    peer::Peer::Stub stub(OpenChannel(address, credentials_.tls, liveness_, /*pings=*/false));
    return Open<peer::Ballast>(std::move(receiver), [&stub](auto* context, auto* reactor) {
      stub.async()->Absorb(context, reactor);
    });
  }

  void HangUp() override {
    for (const auto& [serial, cancel] : open_) cancel();
  }

 private:
  // The stream's context keeps the channel alive, so the stub need not outlive this.
  template <typename Out, typename In>
  SenderPtr<Out> Open(Receiver<In> receiver, const auto& call) {
    const uint64_t serial = ++last_serial_;
    receiver.on_end = [this, serial,
                       on_end = std::move(receiver.on_end)](const absl::Status& status) mutable {
      open_.erase(serial);
      on_end(status);
    };
    SenderPtr<Out> sender = ClientStream<Out, In>::Start(
        loop_, std::move(receiver), [&](grpc::ClientContext& context, auto* reactor) {
          Introduce(context, credentials_.token);
          call(&context, reactor);
        });
    open_[serial] = [sender] { sender->Close(absl::CancelledError()); };
    return sender;
  }

  template <typename Request, typename Reply>
  void Ask(const Address& address, const Request& request, absl::Duration timeout,
           Respond<Reply> respond, const auto& call) {
    struct Rpc {
      Request request;
      Respond<Reply> respond;
      std::shared_ptr<void> hold;
      Reply reply;
      grpc::ClientContext context;
    };
    const uint64_t serial = ++last_serial_;
    const auto rpc = std::make_shared<Rpc>(request, std::move(respond), loop_.Hold());
    Introduce(rpc->context, credentials_.token);
    rpc->context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
    open_[serial] = [rpc] { rpc->context.TryCancel(); };  // This owns it.
    v1::Store::Stub stub(OpenChannel(address, credentials_.tls, absl::InfiniteDuration()));
    call(stub.async(), &rpc->context, &rpc->request, &rpc->reply,
         std::function([this, serial, &rpc = *rpc](const grpc::Status& status) {
           loop_.Run([this, serial, &rpc, status = FromGrpc(status)] {
             const auto keep = open_.extract(serial);
             status.ok() ? std::move(rpc.respond)(std::move(rpc.reply))
                         : std::move(rpc.respond)(status);
           });
         }));
  }

  EventLoop& loop_;
  const Credentials credentials_;
  const absl::Duration liveness_;
  std::map<uint64_t, std::function<void()>> open_;
  uint64_t last_serial_ = 0;
};

}  // namespace

std::unique_ptr<Dialer> NewGrpcDialer(EventLoop& loop, Credentials credentials,
                                      absl::Duration liveness) {
  return std::make_unique<GrpcDialer>(loop, std::move(credentials), liveness);
}

std::unique_ptr<Inquirer> NewGrpcInquirer(EventLoop& loop, Credentials credentials,
                                          absl::Duration liveness) {
  return std::make_unique<GrpcDialer>(loop, std::move(credentials), liveness);
}

}  // namespace gradkv
