#ifndef GRADKV_PROTO_FRAMED_SOCKET_H_
#define GRADKV_PROTO_FRAMED_SOCKET_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "google/protobuf/message_lite.h"

namespace gradkv {

// One end of the socket that Join.direct describes. No call waits. One thread may read while
// another writes.
class FramedSocket {
 public:
  static constexpr uint64_t kPacketId = 0;  // Of its packet on the descriptor socket.

  // Takes over the descriptor.
  FramedSocket(int descriptor, size_t most_incoming_bytes);
  FramedSocket(const FramedSocket&) = delete;
  FramedSocket& operator=(const FramedSocket&) = delete;
  ~FramedSocket();

  int descriptor() const { return descriptor_; }

  void Queue(const google::protobuf::MessageLite& message);
  size_t queued_bytes() const { return outgoing_.size(); }

  // Writes what the socket takes. If the other end is gone, drops it all.
  void Write();

  // Reads once, and passes each message that is then whole to `parse`.
  //   OutOfRange       the other end has closed, and all that it sent has been read
  //   InvalidArgument  a message is too large, or `parse` returned false
  absl::Status Read(absl::FunctionRef<bool(std::string_view)> parse);

  // What has come can still be read.
  void Shut() const;

 private:
  const int descriptor_;
  const size_t most_incoming_bytes_;
  absl::Cord outgoing_;
  std::vector<char> incoming_;
  size_t filled_ = 0;
};

}  // namespace gradkv

#endif  // GRADKV_PROTO_FRAMED_SOCKET_H_
