#include "server/io/poller.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <utility>

#include "absl/memory/memory.h"

namespace gradkv {
namespace {

constexpr uint64_t kStopToken = UINT64_MAX;

}  // namespace

absl::StatusOr<std::unique_ptr<Poller>> Poller::Start(EventLoop& loop) {
  auto poller = absl::WrapUnique(new Poller(loop));
  epoll_event stop{.events = EPOLLIN, .data = {.u64 = kStopToken}};
  if (epoll_ctl(poller->epoll_.get(), EPOLL_CTL_ADD, poller->stop_.get(), &stop) != 0) {
    return absl::ErrnoToStatus(errno, "cannot watch sockets");
  }
  for (std::thread& thread : poller->threads_) thread = std::thread(&Poller::Watch, poller.get());
  return poller;
}

Poller::Poller(EventLoop& loop)
    : loop_(loop), epoll_(epoll_create1(EPOLL_CLOEXEC)), stop_(eventfd(0, EFD_CLOEXEC)) {}

bool Poller::Once(int descriptor, uint32_t conditions, EventLoop::Event event) {
  const uint64_t token = uint64_t{++last_serial_} << 32 | static_cast<uint32_t>(descriptor);
  epoll_event wanted{.events = conditions | EPOLLONESHOT, .data = {.u64 = token}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, descriptor, &wanted) != 0 &&
      epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &wanted) != 0) {
    return false;
  }
  awaited_[descriptor] = {last_serial_, std::move(event)};
  return true;
}

void Poller::Stop() {
  eventfd_write(stop_.get(), 1);
  for (std::thread& thread : threads_) thread.join();
}

void Poller::Watch() {
  while (true) {
    epoll_event ready{};
    if (epoll_wait(epoll_.get(), &ready, 1, -1) != 1) continue;  // A signal, such as SIGCONT.
    const uint64_t token = ready.data.u64;
    if (token == kStopToken) return;
    loop_.Run([this, token] { OnReady(token); });
  }
}

void Poller::OnReady(uint64_t token) {
  const auto found = awaited_.find(static_cast<int>(token & UINT32_MAX));
  if (found == awaited_.end() || found->second.serial != token >> 32) return;
  std::move(awaited_.extract(found).mapped().event)();
}

}  // namespace gradkv
