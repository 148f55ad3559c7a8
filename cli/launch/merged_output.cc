#include "cli/launch/merged_output.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <climits>
#include <csignal>
#include <utility>

#include "absl/time/clock.h"
#include "cli/launch/poll_until.h"

namespace gradkv::cli {
namespace {

// An unfinished line is held back for its end, but only this long and up to this size.
constexpr absl::Duration kLongestHold = absl::Milliseconds(500);
constexpr size_t kLargestHold = size_t{64} << 20;

// A progress bar ends each redraw with a carriage return.
constexpr std::string_view kLineEnds = "\r\n";

bool Await(int fd, int16_t event, absl::Time deadline) {
  pollfd wanted{.fd = fd, .events = event};
  return PollUntil({&wanted, 1}, deadline);
}

absl::Status WriteAll(int fd, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(fd, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {  // Whoever shares the descriptor has made it non-blocking.
      Await(fd, POLLOUT, absl::InfiniteFuture());
    } else {
      return absl::ErrnoToStatus(errno, "cannot write the workers' output");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int> MergedOutput::AddPipe(std::string prefix) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot make a pipe");
  std::erase_if(copiers_, [](const std::future<void>& copier) {
    return copier.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  copiers_.push_back(
      std::async(std::launch::async, &MergedOutput::Copy, this, ends[0], std::move(prefix)));
  return ends[1];
}

absl::Status MergedOutput::Drain() {
  for (const std::future<void>& copier : std::exchange(copiers_, {})) copier.wait();
  const absl::MutexLock lock(mutex_);
  return status_;
}

void MergedOutput::Copy(int pipe, const std::string& prefix) {
  std::string buffer(size_t{64} << 10, '\0');
  std::string held;
  absl::Time deadline = absl::InfiniteFuture();
  while (true) {
    size_t ready = 0;
    if (Await(pipe, POLLIN, deadline)) {
      const ssize_t count = read(pipe, buffer.data(), buffer.size());
      if (count <= 0) break;
      const std::string_view fresh(buffer.data(), count);
      if (const size_t end = fresh.find_last_of(kLineEnds); end != std::string_view::npos) {
        ready = held.size() + end + 1;
      }
      held += fresh;
      // A long line comes in large pieces, and may take its time while they keep coming.
      if (count >= PIPE_BUF) deadline = absl::InfiniteFuture();
    }
    if (ready == 0 && (absl::Now() >= deadline || held.size() >= kLargestHold)) ready = held.size();
    if (ready > 0) {
      Emit(prefix, std::string_view(held).substr(0, ready), /*last=*/false);
      held.erase(0, ready);
      deadline = absl::InfiniteFuture();
    }
    if (!held.empty()) deadline = std::min(deadline, absl::Now() + kLongestHold);
  }
  Emit(prefix, held, /*last=*/true);
  close(pipe);
}

void MergedOutput::Emit(const std::string& prefix, std::string_view text, bool last) {
  const absl::MutexLock lock(mutex_);
  const bool continues = std::this_thread::get_id() == writer_;
  if (!status_.ok() || (text.empty() && !continues)) return;

  std::string lines;
  if (!continues && previous_ != '\n') lines += previous_ = '\n';
  while (!text.empty()) {
    if (previous_ == '\n' || (previous_ == '\r' && text.front() != '\n')) lines += prefix;
    const size_t length = std::min(text.find_first_of(kLineEnds), text.size() - 1) + 1;
    lines += text.substr(0, length);
    previous_ = lines.back();
    text.remove_prefix(length);
  }
  if (last && previous_ != '\n') lines += previous_ = '\n';
  writer_ = std::this_thread::get_id();

  status_ = WriteAll(fd_, lines);
  if (!status_.ok()) kill(getpid(), SIGPIPE);
}

}  // namespace gradkv::cli
