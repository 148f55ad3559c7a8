#include "server/api/direct_stream.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "proto/framed_socket.h"
#include "server/api/listener.h"
#include "server/io/outbox.h"
#include "server/protocol/wording.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

// Pings judge whether a worker lives. One that is busy may leave this much unread for any time.
constexpr size_t kMostUnreadBytes = size_t{4} << 20;

class DirectStream final : public Sender<v1::Reply>,
                           public std::enable_shared_from_this<DirectStream> {
 public:
  DirectStream(EventLoop& loop, Poller& poller, int socket, absl::Duration patience,
               size_t memory_limit, SenderPtr<v1::Reply> rpc, Receiver<v1::Request> receiver)
      : loop_(loop),
        poller_(poller),
        socket_(socket, kMaxMessageBytes),
        patience_(patience),
        outbox_(memory_limit),
        rpc_(std::move(rpc)),
        receiver_(std::move(receiver)) {}

  void Send(v1::Reply reply) override {
    if (closing_ || ended_) return;
    if (outbox_.empty() && socket_.queued_bytes() <= kMostUnreadBytes) {
      socket_.Queue(reply);
    } else {
      outbox_.Add(std::move(reply));
    }
    FlushSoon();
  }

  void Close(const absl::Status& status) override {
    if (closing_) return;
    closing_ = status;
    FlushSoon();
  }

  void Listen() {
    paused_ = stuck_since_ && outbox_.full();
    const uint32_t conditions = paused_ ? EPOLLOUT : stuck_since_ ? EPOLLIN | EPOLLOUT : EPOLLIN;
    if (!poller_.Once(socket_.descriptor(), conditions,
                      [self = shared_from_this()] { self->OnReady(); })) {
      End(absl::ErrnoToStatus(errno, "its daemon cannot watch its socket"));
    }
  }

 private:
  void OnReady() {
    if (ended_) return;
    if (paused_) {
      Flush();
      if (!ended_) Listen();
      return;
    }
    const absl::Status status = socket_.Read([this](std::string_view bytes) {
      v1::Request request;
      if (!request.ParseFromString(bytes)) return false;
      receiver_.on_message(std::move(request));
      return true;
    });
    if (absl::IsOutOfRange(status)) {
      return End(absl::CancelledError("its process or its connection ended without a close"));
    }
    if (!status.ok()) return End(status);
    if (stuck_since_) FlushSoon();
    Listen();
  }

  // Behind the events that are waiting, whose replies then share the write.
  void FlushSoon() {
    if (!std::exchange(flushing_, true)) loop_.Run([self = shared_from_this()] { self->Flush(); });
  }

  void Flush() {
    flushing_ = false;
    const size_t before = socket_.queued_bytes();
    socket_.Write();
    const bool moved = socket_.queued_bytes() < before;
    while (!outbox_.empty() && socket_.queued_bytes() <= kMostUnreadBytes) {
      socket_.Queue(outbox_.Take({}));
    }
    if (socket_.queued_bytes() == 0) {
      stuck_since_.reset();
      if (closing_) End(*closing_);
    } else if (!stuck_since_ || moved) {
      if (!std::exchange(stuck_since_, SteadyNow())) Listen();
      if (!std::exchange(watching_, true)) WatchWrite();
    }
  }

  void WatchWrite() {
    loop_.After(*stuck_since_ + patience_ - SteadyNow(), [weak = weak_from_this()] {
      const std::shared_ptr<DirectStream> self = weak.lock();
      if (!self) return;
      self->Flush();  // This daemon may be the one that was frozen.
      self->watching_ = self->stuck_since_.has_value();
      if (!self->watching_) return;
      if (!self->closing_ && self->socket_.queued_bytes() <= kMostUnreadBytes) {
        self->stuck_since_ = SteadyNow();
      }
      if (SteadyNow() < *self->stuck_since_ + self->patience_) return self->WatchWrite();
      self->End(absl::DeadlineExceededError("it left its replies unread for " +
                                            InSeconds(self->patience_)));
    });
  }

  // Shutting the socket drops what is queued, and makes the poller let go of this object.
  void End(const absl::Status& cause) {
    if (std::exchange(ended_, true)) return;
    outbox_.clear();
    socket_.Shut();
    socket_.Write();
    stuck_since_.reset();
    rpc_->Close(cause);
    loop_.Run(
        [self = shared_from_this(), cause] { std::exchange(self->receiver_, {}).on_end(cause); });
  }

  EventLoop& loop_;
  Poller& poller_;
  FramedSocket socket_;
  const absl::Duration patience_;
  Outbox<v1::Reply> outbox_;  // Behind what the socket has queued, which is a copy.
  const SenderPtr<v1::Reply> rpc_;
  Receiver<v1::Request> receiver_;

  std::optional<absl::Status> closing_;
  std::optional<absl::Time> stuck_since_;  // The socket is full, and has taken nothing since.
  bool paused_ = false;                    // It reads no requests.
  bool flushing_ = false;
  bool watching_ = false;
  bool ended_ = false;
};

}  // namespace

absl::StatusOr<SenderPtr<v1::Reply>> OpenDirectStream(EventLoop& loop, Poller& poller,
                                                      const Lifeline& lifeline,
                                                      absl::Duration patience, size_t memory_limit,
                                                      SenderPtr<v1::Reply> rpc,
                                                      Receiver<v1::Request> receiver) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return absl::ErrnoToStatus(errno, "the daemon cannot make a socket");
  }
  auto stream = std::make_shared<DirectStream>(loop, poller, ends[0], patience, memory_limit,
                                               std::move(rpc), std::move(receiver));
  GRADKV_RETURN_IF_ERROR(lifeline.Send(FramedSocket::kPacketId, FileDescriptor(ends[1])));
  stream->Listen();
  return stream;
}

}  // namespace gradkv
