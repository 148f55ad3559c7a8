#ifndef GRADKV_SERVER_IO_OUTBOX_H_
#define GRADKV_SERVER_IO_OUTBOX_H_

// The messages that wait for their stream.

#include <deque>
#include <functional>
#include <map>
#include <type_traits>
#include <utility>

#include "absl/time/time.h"
#include "gradkv/v1/peer.pb.h"

namespace gradkv {

template <typename Message>
class Outbox {
 public:
  void Add(Message message) {
    // Only the newest state matters.
    if constexpr (std::is_same_v<Message, v1::peer::ClusterState>) queue_.clear();
    queue_.push_back(std::move(message));
  }

  // Needs a message.
  Message Take(absl::Time /*now*/) {
    Message message = std::move(queue_.front());
    queue_.pop_front();
    return message;
  }

  bool empty() const { return queue_.empty(); }
  void clear() { queue_.clear(); }

 private:
  std::deque<Message> queue_;
};

// Frames go by priority, and then in order. Those that have had to wait are joined, since gRPC
// costs more by the message than by the byte. But no chunk in a frame can be used before the last
// has come, so a frame holds no more than the stream has lately carried in a few milliseconds.
template <>
class Outbox<v1::peer::Frame> {
 public:
  void Add(v1::peer::Frame frame);
  v1::peer::Frame Take(absl::Time now);

  bool empty() const { return queues_.empty(); }
  void clear() { queues_.clear(); }

 private:
  std::map<int, std::deque<v1::peer::Frame>, std::greater<>> queues_;
  double recent_bytes_ = 0;  // Each counts for less as it ages.
  absl::Time last_taken_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_IO_OUTBOX_H_
