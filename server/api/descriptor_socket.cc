#include "server/api/descriptor_socket.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "proto/address.h"
#include "tensor/status_macros.h"

namespace gradkv {

absl::Status Lifeline::Send(uint64_t id, const FileDescriptor& descriptor) const {
  iovec payload{.iov_base = &id, .iov_len = sizeof(id)};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  const msghdr packet{.msg_iov = &payload,
                      .msg_iovlen = 1,
                      .msg_control = control.data(),
                      .msg_controllen = control.size()};
  const cmsghdr header{
      .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  const int fd = descriptor.get();
  std::memcpy(control.data(), &header, sizeof(header));
  std::memcpy(control.data() + CMSG_LEN(0), &fd, sizeof(fd));
  if (sendmsg(connection_.get(), &packet, MSG_NOSIGNAL) < 0) {
    return absl::ErrnoToStatus(errno, "the daemon cannot pass on the shared memory");
  }
  return absl::OkStatus();
}

// Linux calls a Unix socket writable only while three quarters of its buffer are free.
bool Lifeline::crowded() const {
  pollfd watched{connection_.get(), POLLOUT};
  return poll(&watched, 1, 0) != 1;
}

absl::StatusOr<std::unique_ptr<DescriptorSocket>> DescriptorSocket::Open(std::string path,
                                                                         EventLoop& loop,
                                                                         Poller& poller) {
  std::unique_ptr<DescriptorSocket> self(new DescriptorSocket(poller));
  GRADKV_ASSIGN_OR_RETURN(self->socket_,
                          LocalSocket::Open(std::move(path), SOCK_SEQPACKET, loop, poller,
                                            std::bind_front(&DescriptorSocket::Greet, self.get())));
  return self;
}

void DescriptorSocket::Greet(FileDescriptor connection) {
  const int fd = connection.get();
  std::string ticket(kTicketBytes, '\0');
  if (getrandom(ticket.data(), ticket.size(), 0) == std::ssize(ticket) &&
      send(fd, ticket.data(), ticket.size(), MSG_NOSIGNAL) == std::ssize(ticket) &&
      poller_.Once(fd, EPOLLRDHUP, [this, fd] { OnHangUp(fd); })) {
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
