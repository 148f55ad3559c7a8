#ifndef GRADKV_SERVER_IO_OUTBOX_H_
#define GRADKV_SERVER_IO_OUTBOX_H_

#include <deque>
#include <functional>
#include <map>
#include <utility>

#include "gradkv/v1/peer.pb.h"

namespace gradkv {

// Whether `next` could be folded into `last`, which is still waiting to be written.
template <typename Message>
bool Coalesce(Message& /*last*/, Message& /*next*/) {
  return false;
}

// Chunks that have to wait share a frame, since gRPC costs more by the message than by the byte.
inline bool Coalesce(v1::peer::Frame& last, v1::peer::Frame& next) {
  if (last.messages_size() >= 64 || last.ByteSizeLong() + next.ByteSizeLong() > (2 << 20)) {
    return false;
  }
  for (v1::peer::Message& message : *next.mutable_messages()) {
    *last.add_messages() = std::move(message);
  }
  return true;
}

// Only the newest state matters.
inline bool Coalesce(v1::peer::ClusterState& last, v1::peer::ClusterState& next) {
  last = std::move(next);
  return true;
}

template <typename Message>
int PriorityOf(const Message& /*message*/) {
  return 0;
}

inline int PriorityOf(const v1::peer::Frame& frame) {
  return frame.messages().empty() ? 0 : frame.messages(0).priority();
}

// The messages that wait for their stream: by priority, and then in order.
template <typename Message>
class Outbox {
 public:
  void Add(Message message) {
    std::deque<Message>& queue = queues_[PriorityOf(message)];
    if (queue.empty() || !Coalesce(queue.back(), message)) queue.push_back(std::move(message));
  }

  // Needs a message.
  Message Take() {
    std::deque<Message>& queue = queues_.begin()->second;
    Message message = std::move(queue.front());
    queue.pop_front();
    if (queue.empty()) queues_.erase(queues_.begin());
    return message;
  }

  bool empty() const { return queues_.empty(); }
  void clear() { queues_.clear(); }

 private:
  std::map<int, std::deque<Message>, std::greater<>> queues_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_IO_OUTBOX_H_
