#include "server/api/descriptor_socket.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "proto/address.h"
#include "server/io/endpoints.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

// Each wake-up is one-shot, so the thread is quiet until the loop has dealt with it.
bool Arm(const FileDescriptor& poller, int operation, int fd, uint32_t events) {
  epoll_event event{.events = events | EPOLLONESHOT, .data = {.fd = fd}};
  return epoll_ctl(poller.get(), operation, fd, &event) == 0;
}

}  // namespace

absl::Status Lifeline::SendSegment(uint64_t id, const FileDescriptor& segment) const {
  iovec payload{.iov_base = &id, .iov_len = sizeof(id)};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  const msghdr packet{.msg_iov = &payload,
                      .msg_iovlen = 1,
                      .msg_control = control.data(),
                      .msg_controllen = control.size()};
  const cmsghdr header{
      .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  const int fd = segment.get();
  std::memcpy(control.data(), &header, sizeof(header));
  std::memcpy(control.data() + CMSG_LEN(0), &fd, sizeof(fd));
  if (sendmsg(connection_.get(), &packet, MSG_NOSIGNAL) < 0) {
    return absl::ErrnoToStatus(errno, "the daemon cannot pass on the shared memory");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<DescriptorSocket>> DescriptorSocket::Open(std::string path,
                                                                         EventLoop& loop) {
  GRADKV_RETURN_IF_ERROR(ClearSocketPath(path));
  GRADKV_ASSIGN_OR_RETURN(FileDescriptor listener, ListenForPackets(path));
  std::unique_ptr<DescriptorSocket> socket(
      new DescriptorSocket(std::move(path), std::move(listener), loop));
  if (!Arm(socket->poller_, EPOLL_CTL_ADD, socket->listener_.get(), EPOLLIN) ||
      !Arm(socket->poller_, EPOLL_CTL_ADD, socket->stop_.get(), EPOLLIN)) {
    return absl::ErrnoToStatus(errno, "cannot watch the descriptor socket");
  }
  socket->thread_ = std::thread(&DescriptorSocket::Watch, socket.get());
  return socket;
}

DescriptorSocket::DescriptorSocket(std::string path, FileDescriptor listener, EventLoop& loop)
    : path_(std::move(path)),
      loop_(loop),
      listener_(std::move(listener)),
      poller_(epoll_create1(EPOLL_CLOEXEC)),
      stop_(eventfd(0, EFD_CLOEXEC)) {}

DescriptorSocket::~DescriptorSocket() { unlink(path_.c_str()); }

void DescriptorSocket::Stop() {
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

void DescriptorSocket::Watch() {
  while (true) {
    epoll_event event{};
    if (epoll_wait(poller_.get(), &event, 1, -1) != 1) continue;  // A signal, such as SIGCONT.
    const int fd = event.data.fd;
    if (fd == stop_.get()) return;
    loop_.Run([this, fd] { fd == listener_.get() ? Accept() : OnHangUp(fd); });
  }
}

void DescriptorSocket::Accept() {
  FileDescriptor connection(
      accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  const auto rearm = [this] { Arm(poller_, EPOLL_CTL_MOD, listener_.get(), EPOLLIN); };
  // Out of descriptors, the listener stays readable; trying again at once would spin.
  if (!connection.valid()) return loop_.After(absl::Milliseconds(100), rearm);
  rearm();

  const int fd = connection.get();
  std::string ticket(kTicketBytes, '\0');
  if (getrandom(ticket.data(), ticket.size(), 0) == std::ssize(ticket) &&
      send(fd, ticket.data(), ticket.size(), MSG_NOSIGNAL) == std::ssize(ticket) &&
      Arm(poller_, EPOLL_CTL_ADD, fd, EPOLLRDHUP)) {
    clients_[fd] = {std::move(ticket), std::make_shared<Lifeline>(std::move(connection))};
  }
}

void DescriptorSocket::OnHangUp(int fd) {
  const std::shared_ptr<Lifeline> lifeline = clients_.extract(fd).mapped().lifeline;
  if (lifeline->cut_) lifeline->cut_();
}

absl::StatusOr<std::shared_ptr<Lifeline>> DescriptorSocket::Claim(std::string_view ticket,
                                                                  std::function<void()> cut) {
  for (auto& [fd, client] : clients_) {
    if (client.ticket != ticket || client.lifeline->cut_) continue;
    client.lifeline->cut_ = std::move(cut);
    return client.lifeline;
  }
  return absl::InvalidArgumentError(
      "the ticket is not that of an open, unused connection to this daemon's descriptor socket");
}

}  // namespace gradkv
