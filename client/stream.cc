#include "client/stream.h"

#include <grpcpp/completion_queue.h>

#include <atomic>
#include <deque>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "client/direct_stream.h"
#include "gradkv/v1/gradkv.grpc.pb.h"
#include "proto/channel.h"
#include "tensor/status_macros.h"

namespace gradkv::client {

class Stream::Rpc {
 public:
  Rpc(const Settings& settings, Greeting greeting, Listener listener)
      : greeting_(std::move(greeting)),
        listener_(std::move(listener)),
        stub_(v1::Store::NewStub(
            OpenChannel(settings.address, settings.credentials.tls, greeting_.liveness))) {
    Introduce(context_, settings.credentials.token);
    call_ = stub_->AsyncSession(&context_, &events_, &tags_.started);
  }

  void Run() {
    void* tag = nullptr;
    bool ok = false;
    while (tag != &tags_.finished) {
      const auto deadline = absl::ToChronoTime(absl::Now() + greeting_.liveness / 4);
      if (events_.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::TIMEOUT) {
        OnQuiet();
      } else if (tag == &tags_.read) {
        OnRead(ok);
      } else if (tag != &tags_.finished) {
        if (tag == &tags_.started) call_->Read(&reply_, &tags_.read);
        OnWritten(ok);
      }
    }
    End(status_.ok() ? absl::UnavailableError("it ended the session") : FromGrpc(status_));
    events_.Shutdown();
    while (events_.Next(&tag, &ok)) {
    }
  }

  // Returns whether Run is about to return. Otherwise a write holds it until the daemon moves.
  bool Cancel() {
    context_.TryCancel();
    ended_.WaitForNotification();
    return !given_up_;
  }

  absl::Status Divert(int socket) {
    const absl::MutexLock lock(mutex_);
    const auto on_reply = [this](v1::Reply reply) {
      heard_ = true;
      listener_.on_reply(std::move(reply));
    };
    GRADKV_ASSIGN_OR_RETURN(
        direct_, DirectStream::Start(socket, {on_reply, [this] { context_.TryCancel(); }}));
    return absl::OkStatus();
  }

  void Queue(v1::Request frame) {
    const absl::MutexLock lock(mutex_);
    if (writable_) direct_ ? direct_->Queue(frame) : outbox_.push_back(std::move(frame));
  }

  void Flush() {
    v1::Request frame;
    {
      const absl::MutexLock lock(mutex_);
      if (direct_) return direct_->Flush();
      if (writing_ || outbox_.empty()) return;
      writing_ = true;
      frame = std::move(outbox_.front());
      outbox_.pop_front();
    }
    call_->Write(frame, &tags_.written);  // Serializes before it returns.
  }

 private:
  void OnRead(bool ok) {
    if (!ok) {
      reading_ = false;
      StopWriting();
      FinishIfIdle();
      return;
    }
    v1::Reply reply = std::exchange(reply_, {});
    call_->Read(&reply_, &tags_.read);
    if (!given_up_ && !direct_) listener_.on_reply(std::move(reply));
  }

  void OnWritten(bool ok) {
    if (!ok) StopWriting();
    {
      const absl::MutexLock lock(mutex_);
      writing_ = false;
    }
    Flush();
    FinishIfIdle();
  }

  void OnQuiet() {
    if (given_up_ || heard_.exchange(false) || !listener_.expects_reply()) return;
    if (!greeting_.is_silent() || heard_) return;
    given_up_ = true;
    StopWriting();
    context_.TryCancel();
    End(absl::UnavailableError(
        absl::StrCat("silent for ", absl::ToDoubleSeconds(greeting_.liveness), " s")));
  }

  void StopWriting() {
    const absl::MutexLock lock(mutex_);
    writable_ = false;
    outbox_.clear();
  }

  void FinishIfIdle() {
    const absl::MutexLock lock(mutex_);
    if (!reading_ && !writing_) call_->Finish(&status_, &tags_.finished);
  }

  void End(const absl::Status& cause) {
    if (ended_.HasBeenNotified()) return;
    if (direct_) direct_->Finish();
    listener_.on_end(cause);
    ended_.Notify();
  }

  const Greeting greeting_;
  const Listener listener_;

  struct {
    char started, read, written, finished;
  } tags_ = {};  // Only their addresses matter.
  const std::unique_ptr<v1::Store::Stub> stub_;
  grpc::CompletionQueue events_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<v1::Request, v1::Reply>> call_;

  // For the stream's thread alone.
  v1::Reply reply_;
  grpc::Status status_;
  bool reading_ = true;

  std::atomic<bool> given_up_ = false;
  std::atomic<bool> heard_ = false;  // On the direct socket, since the RPC was last quiet.
  absl::Notification ended_;

  absl::Mutex mutex_;
  std::unique_ptr<DirectStream> direct_;  // Set by the stream's thread, which holds the mutex then.
  std::deque<v1::Request> outbox_ ABSL_GUARDED_BY(mutex_);
  bool writable_ ABSL_GUARDED_BY(mutex_) = true;
  bool writing_ ABSL_GUARDED_BY(mutex_) = true;  // Starting the call is the first write.
};

Stream::Stream(const Settings& settings, Greeting greeting, Listener listener)
    : rpc_(std::make_shared<Rpc>(settings, std::move(greeting), std::move(listener))),
      thread_([rpc = rpc_] { rpc->Run(); }) {}

void Stream::Stop() {
  if (rpc_->Cancel()) {
    thread_.join();
  } else {
    thread_.detach();
  }
}

absl::Status Stream::Divert(int socket) { return rpc_->Divert(socket); }

void Stream::Queue(v1::Request frame) { rpc_->Queue(std::move(frame)); }

void Stream::Flush() { rpc_->Flush(); }

}  // namespace gradkv::client
