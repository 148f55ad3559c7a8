#ifndef GRADKV_SERVER_IO_GRPC_STREAM_H_
#define GRADKV_SERVER_IO_GRPC_STREAM_H_

// The life cycle of a bidirectional gRPC stream, for both its ends. Every reaction is passed to the
// event loop, where all the state lives.

#include <grpcpp/client_context.h>
#include <grpcpp/support/client_callback.h>
#include <grpcpp/support/server_callback.h>

#include <memory>
#include <optional>
#include <utility>

#include "proto/channel.h"
#include "server/io/event_loop.h"
#include "server/io/outbox.h"
#include "server/io/stream.h"

namespace gradkv {

template <typename Reactor, typename In, typename Out>
class GrpcStream : public Reactor, public Sender<Out> {
 public:
  void Send(Out message) final {
    if (closing_ || ended_) return;
    outbox_.Add(std::move(message));
    if (!writing()) WriteNext();
  }

  void Close(const absl::Status& status) override {
    if (closing_ || ended_) return;
    closing_ = status;
    if (!writing()) EndWrites(status);
  }

  void OnReadDone(bool ok) final {
    loop_.Run([this, ok] {
      if (!ok || ended_ || !receiver_.on_message) return OnReadsEnded();
      In message = std::exchange(incoming_, {});
      paused_ = outbox_.full();
      if (!paused_) this->StartRead(&incoming_);
      receiver_.on_message(std::move(message));
    });
  }

  void OnWriteDone(bool ok) final {
    loop_.Run([this, ok] {
      outgoing_.reset();
      if (!ok || ended_) outbox_.clear();
      if (paused_ && !outbox_.full()) {
        paused_ = false;
        this->StartRead(&incoming_);
      }
      if (!outbox_.empty()) {
        WriteNext();
      } else if (closing_ && !ended_) {
        EndWrites(*closing_);
      }
    });
  }

 protected:
  GrpcStream(EventLoop& loop, Outbox<Out> outbox)
      : loop_(loop), hold_(loop.Hold()), outbox_(std::move(outbox)) {}

  virtual void EndWrites(const absl::Status& status) = 0;
  virtual void OnReadsEnded() = 0;
  virtual void OnWriteBegun() {}

  bool writing() const { return outgoing_.has_value(); }

  void Listen(Receiver<In> receiver) {
    receiver_ = std::move(receiver);
    if (ended_) return OnReadsEnded();
    this->StartRead(&incoming_);
  }

  void TellReceiver(const absl::Status& status) {
    if (receiver_.on_end) std::exchange(receiver_, {}).on_end(status);
  }

  // gRPC does not end a write that waits for room in a socket, even if it is cancelled. This lets
  // go of all else that the stream keeps alive.
  void Abandon(const absl::Status& status) {
    if (!closing_) closing_ = status;
    outbox_.clear();
    loop_.Run([this, keep = self_, status] { TellReceiver(status); });
  }

  // gRPC is done with the stream, which may be destroyed by this.
  void Release() {
    hold_.reset();
    std::exchange(self_, nullptr);
  }

  EventLoop& loop_;
  std::shared_ptr<GrpcStream> self_;
  bool ended_ = false;  // No operation may be started.

 private:
  void WriteNext() {
    outgoing_ = outbox_.Take(SteadyNow());
    OnWriteBegun();
    this->StartWrite(&*outgoing_);
  }

  std::shared_ptr<void> hold_;
  Receiver<In> receiver_;
  In incoming_;
  std::optional<Out> outgoing_;
  Outbox<Out> outbox_;
  std::optional<absl::Status> closing_;
  bool paused_ = false;  // No read is under way, and a write is.
};

template <typename In, typename Out>
class ServerStream final : public GrpcStream<grpc::ServerBidiReactor<In, Out>, In, Out> {
 public:
  using Accept = absl::AnyInvocable<Receiver<In>(SenderPtr<Out>) &&>;

  // For a handler to return. `accept` runs on the loop, unless there is a `refusal`. The receiver
  // is told that the stream has ended if one write takes longer than `patience`.
  static grpc::ServerBidiReactor<In, Out>* Start(EventLoop& loop, absl::Status refusal,
                                                 absl::Duration patience, Outbox<Out> outbox,
                                                 Accept accept) {
    const auto stream = std::make_shared<ServerStream>(loop, patience, std::move(outbox));
    stream->self_ = stream;
    loop.Run([stream, refusal = std::move(refusal), accept = std::move(accept)]() mutable {
      if (!refusal.ok()) return stream->Close(refusal);
      stream->Listen(std::move(accept)(stream));
    });
    return stream.get();
  }

  ServerStream(EventLoop& loop, absl::Duration patience, Outbox<Out> outbox)
      : ServerStream::GrpcStream(loop, std::move(outbox)), patience_(patience) {}

  void OnDone() override {
    this->loop_.Run([this] { this->Release(); });
  }

 private:
  void EndWrites(const absl::Status& status) override {
    this->ended_ = true;
    this->Finish(ToGrpc(status));
  }

  void OnReadsEnded() override { this->TellReceiver(absl::OkStatus()); }

  void OnWriteBegun() override {
    write_deadline_ = SteadyNow() + patience_;
    if (!std::exchange(watching_, true)) WatchWrite();
  }

  void WatchWrite() {
    this->loop_.After(write_deadline_ - SteadyNow(), [this, alive = std::weak_ptr(this->self_)] {
      const auto keep = alive.lock();
      if (!keep) return;
      watching_ = this->writing();
      if (!watching_) return;
      if (SteadyNow() < write_deadline_) return WatchWrite();
      this->Abandon(
          absl::DeadlineExceededError("a reply was left unread for the liveness timeout"));
    });
  }

  const absl::Duration patience_;
  absl::Time write_deadline_;
  bool watching_ = false;
};

template <typename Out, typename In>
class ClientStream final : public GrpcStream<grpc::ClientBidiReactor<Out, In>, In, Out> {
 public:
  // On the loop. `bind` hands the context and the reactor to a stub's method.
  static SenderPtr<Out> Start(EventLoop& loop, Receiver<In> receiver, const auto& bind) {
    const auto stream = std::make_shared<ClientStream>(loop);
    stream->self_ = stream;
    bind(stream->context_, stream.get());
    stream->AddHold();  // Operations are started outside reactions.
    stream->Listen(std::move(receiver));
    stream->StartCall();
    return stream;
  }

  explicit ClientStream(EventLoop& loop) : ClientStream::GrpcStream(loop, {}) {}

  void Close(const absl::Status& status) override {
    if (status.ok()) return ClientStream::GrpcStream::Close(status);
    if (!this->self_) return;
    context_.TryCancel();
    this->Abandon(status);
  }

  void OnDone(const grpc::Status& status) override {
    this->loop_.Run([this, status = FromGrpc(status)] {
      this->TellReceiver(status);
      this->Release();
    });
  }

 private:
  void EndWrites(const absl::Status& /*status*/) override { this->StartWritesDone(); }

  void OnReadsEnded() override {
    this->ended_ = true;
    this->RemoveHold();
  }

  grpc::ClientContext context_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_IO_GRPC_STREAM_H_
