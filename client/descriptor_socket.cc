#include "client/descriptor_socket.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "client/fork.h"
#include "client/socket_owner.h"
#include "proto/address.h"
#include "tensor/status_macros.h"

namespace gradkv::client {

absl::StatusOr<std::unique_ptr<DescriptorSocket>> DescriptorSocket::Connect(
    const std::string& socket_path, absl::Duration patience) {
  const std::string path = DescriptorSocketPath(socket_path);
  const int socket =
      OpenUninherited([] { return ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0); });
  if (socket < 0) return absl::ErrnoToStatus(errno, "cannot make a socket");
  auto result = absl::WrapUnique(new DescriptorSocket(socket));

  const timeval limit = absl::ToTimeval(patience);
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  const auto* target = reinterpret_cast<const sockaddr*>(&address);
  if (setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit)) != 0 ||
      setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)) != 0 ||
      TEMP_FAILURE_RETRY(connect(socket, target, sizeof(address))) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot connect to ", path));
  }
  GRADKV_RETURN_IF_ERROR(CheckPeer(socket, path));
  result->ticket_.resize(kTicketBytes);
  if (TEMP_FAILURE_RETRY(recv(socket, result->ticket_.data(), kTicketBytes, 0)) != kTicketBytes) {
    return absl::UnavailableError(absl::StrCat("the daemon sent no ticket on ", path));
  }
  return result;
}

DescriptorSocket::~DescriptorSocket() { CloseUninherited(socket_); }

absl::StatusOr<int> DescriptorSocket::Receive(uint64_t id) const {
  uint64_t received_id = 0;
  iovec payload = {.iov_base = &received_id, .iov_len = sizeof(received_id)};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control = {};
  msghdr message = {.msg_iov = &payload,
                    .msg_iovlen = 1,
                    .msg_control = control.data(),
                    .msg_controllen = control.size()};
  if (TEMP_FAILURE_RETRY(recvmsg(socket_, &message, MSG_CMSG_CLOEXEC)) <= 0) {
    return absl::UnavailableError("the daemon did not send the shared memory that it announced");
  }
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS) {
    return absl::ResourceExhaustedError(
        "cannot receive shared memory; this process may have too many open files (ulimit -n)");
  }
  int descriptor = -1;
  std::memcpy(&descriptor, CMSG_DATA(header), sizeof(descriptor));
  if (received_id == id) return descriptor;
  close(descriptor);
  return absl::InternalError(absl::StrCat("the daemon sent segment ", received_id, " for ", id));
}

absl::StatusOr<Buffer> DescriptorSocket::Map(uint64_t id, size_t size) const {
  GRADKV_ASSIGN_OR_RETURN(const int descriptor, Receive(id));
  const absl::Cleanup close_it = [descriptor] { close(descriptor); };
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (data == MAP_FAILED) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot map ", size, " bytes of shared memory"));
  }
  const auto unmap = [size](std::byte* mapping) { munmap(mapping, size); };
  return Buffer(std::shared_ptr<std::byte[]>(static_cast<std::byte*>(data), unmap), size);
}

}  // namespace gradkv::client
