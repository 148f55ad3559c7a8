#include "proto/framed_socket.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstring>

#include "absl/strings/str_cat.h"

namespace gradkv {
namespace {

using FrameSize = uint32_t;
static_assert(std::endian::native == std::endian::little);

constexpr size_t kFirstBufferBytes = size_t{64} << 10;

}  // namespace

FramedSocket::FramedSocket(int descriptor, size_t most_incoming_bytes)
    : descriptor_(descriptor),
      most_incoming_bytes_(most_incoming_bytes),
      incoming_(kFirstBufferBytes) {}

FramedSocket::~FramedSocket() { close(descriptor_); }

void FramedSocket::Queue(const google::protobuf::MessageLite& message) {
  const absl::Cord bytes = message.SerializeAsCord();
  const auto size = static_cast<FrameSize>(bytes.size());
  outgoing_.Append(std::string_view(reinterpret_cast<const char*>(&size), sizeof(size)));
  outgoing_.Append(bytes);
}

void FramedSocket::Write() {
  while (!outgoing_.empty()) {
    std::array<iovec, 64> pieces{};
    msghdr header{.msg_iov = pieces.data()};
    for (const std::string_view piece : outgoing_.Chunks()) {
      pieces[header.msg_iovlen] = {const_cast<char*>(piece.data()), piece.size()};
      if (++header.msg_iovlen == pieces.size()) break;
    }
    const ssize_t sent = sendmsg(descriptor_, &header, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent >= 0) {
      outgoing_.RemovePrefix(sent);
    } else if (errno == EAGAIN) {
      return;
    } else {
      outgoing_.Clear();
      shutdown(descriptor_, SHUT_WR);  // Nothing may follow a torn message.
    }
  }
}

absl::Status FramedSocket::Read(absl::FunctionRef<bool(std::string_view)> parse) {
  const ssize_t count =
      recv(descriptor_, incoming_.data() + filled_, incoming_.size() - filled_, MSG_DONTWAIT);
  if (count < 0 && errno == EAGAIN) return absl::OkStatus();
  if (count <= 0) return absl::OutOfRangeError("the socket has closed");
  std::string_view unread(incoming_.data(), filled_ + count);
  FrameSize size = 0;
  while (unread.size() >= sizeof(size)) {
    std::memcpy(&size, unread.data(), sizeof(size));
    if (size > most_incoming_bytes_) {
      return absl::InvalidArgumentError(
          absl::StrCat("a message has ", size, " bytes, and the most is ", most_incoming_bytes_));
    }
    if (unread.size() - sizeof(size) < size) break;
    if (!parse(unread.substr(sizeof(size), size))) {
      return absl::InvalidArgumentError("a message is malformed");
    }
    unread.remove_prefix(sizeof(size) + size);
  }
  filled_ = unread.size();
  std::memmove(incoming_.data(), unread.data(), filled_);
  incoming_.resize(std::max(incoming_.size(), sizeof(size) + size));
  return absl::OkStatus();
}

void FramedSocket::Shut() const { shutdown(descriptor_, SHUT_RDWR); }

}  // namespace gradkv
