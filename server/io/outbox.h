#ifndef GRADKV_SERVER_IO_OUTBOX_H_
#define GRADKV_SERVER_IO_OUTBOX_H_

// The messages that wait for their stream.

#include <cstddef>
#include <cstdint>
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
  bool full() const { return false; }  // If so, the stream reads no more for now.
  void clear() { queue_.clear(); }

 private:
  std::deque<Message> queue_;
};

// A client that does not read its replies must not be able to ask for more without end. Large
// tensors get more room, since most are shared with their keys, and since a client may well send
// one while it leaves another unread.
template <>
class Outbox<v1::Reply> {
 public:
  static constexpr size_t kMostSmallBytes = size_t{64} << 20;

  explicit Outbox(size_t memory_limit = SIZE_MAX);

  void Add(v1::Reply reply);
  v1::Reply Take(absl::Time now);

  bool empty() const { return queue_.empty(); }
  bool full() const { return small_bytes_ > kMostSmallBytes || bytes_ > most_bytes_; }
  void clear();

 private:
  struct Entry {
    v1::Reply reply;
    size_t bytes;
    size_t small_bytes;
  };

  size_t most_bytes_;
  std::deque<Entry> queue_;
  size_t bytes_ = 0;
  size_t small_bytes_ = 0;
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
  bool full() const { return false; }
  void clear() { queues_.clear(); }

 private:
  std::map<int, std::deque<v1::peer::Frame>, std::greater<>> queues_;
  double recent_bytes_ = 0;  // Each counts for less as it ages.
  absl::Time last_taken_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_IO_OUTBOX_H_
