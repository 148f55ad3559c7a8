#include "client/direct_stream.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <string_view>
#include <utility>

#include "absl/memory/memory.h"

namespace gradkv::client {

absl::StatusOr<std::unique_ptr<DirectStream>> DirectStream::Start(int socket, Listener listener) {
  auto stream = absl::WrapUnique(new DirectStream(socket, std::move(listener)));
  if (stream->wake_ < 0) return absl::ErrnoToStatus(errno, "cannot make an eventfd");
  stream->thread_ = std::thread(&DirectStream::Run, stream.get());
  return stream;
}

DirectStream::DirectStream(int socket, Listener listener)
    : listener_(std::move(listener)),
      socket_(socket, INT_MAX),
      wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

DirectStream::~DirectStream() { close(wake_); }

void DirectStream::Queue(const v1::Request& frame) {
  const absl::MutexLock lock(write_mutex_);
  socket_.Queue(frame);
}

void DirectStream::Flush() {
  const absl::MutexLock lock(write_mutex_);
  socket_.Write();
  const bool backlog = socket_.queued_bytes() > 0;
  if (!backlog_.exchange(backlog) && backlog) eventfd_write(wake_, 1);
}

void DirectStream::Finish() {
  socket_.Shut();
  thread_.join();
}

void DirectStream::Run() {
  absl::Status status;
  while (status.ok()) {
    const auto wanted = static_cast<int16_t>(backlog_ ? POLLIN | POLLOUT : POLLIN);
    std::array<pollfd, 2> watched = {{{socket_.descriptor(), wanted}, {wake_, POLLIN}}};
    poll(watched.data(), watched.size(), -1);
    if (eventfd_t count = 0; watched[1].revents != 0) eventfd_read(wake_, &count);
    if (backlog_) Flush();
    status = socket_.Read([this](std::string_view bytes) {
      v1::Reply reply;
      if (!reply.ParseFromString(bytes)) return false;
      listener_.on_reply(std::move(reply));
      return true;
    });
  }
  if (!absl::IsOutOfRange(status)) listener_.on_malformed();
}

}  // namespace gradkv::client
