#include "server/io/outbox.h"

#include <algorithm>
#include <cmath>

namespace gradkv {
namespace {

using v1::peer::Frame;

constexpr absl::Duration kMemory = absl::Milliseconds(16);
constexpr absl::Duration kFrameTime = absl::Milliseconds(3);
constexpr double kLeastFrameRoom = 64 << 10;
constexpr double kMostFrameRoom = 2 << 20;
constexpr int kMostFrameMessages = 64;
constexpr size_t kLargeDataBytes = size_t{64} << 10;

}  // namespace

Outbox<v1::Reply>::Outbox(size_t memory_limit)
    : most_bytes_(std::max(kMostSmallBytes, memory_limit / 4)) {}

void Outbox<v1::Reply>::Add(v1::Reply reply) {
  const size_t bytes =
      sizeof(Entry) + reply.keys_size() * sizeof(v1::KeyInfo) + reply.ByteSizeLong();
  const size_t small_bytes =
      bytes - (reply.data().size() > kLargeDataBytes ? reply.data().size() : 0);
  bytes_ += bytes;
  small_bytes_ += small_bytes;
  queue_.push_back({std::move(reply), bytes, small_bytes});
}

v1::Reply Outbox<v1::Reply>::Take(absl::Time /*now*/) {
  Entry entry = std::move(queue_.front());
  queue_.pop_front();
  bytes_ -= entry.bytes;
  small_bytes_ -= entry.small_bytes;
  return std::move(entry.reply);
}

void Outbox<v1::Reply>::clear() {
  queue_.clear();
  bytes_ = small_bytes_ = 0;
}

void Outbox<Frame>::Add(Frame frame) {
  const int priority = frame.messages().empty() ? 0 : frame.messages(0).priority();
  queues_[priority].push_back(std::move(frame));
}

Frame Outbox<Frame>::Take(absl::Time now) {
  recent_bytes_ *= std::exp(absl::FDivDuration(std::exchange(last_taken_, now) - now, kMemory));
  const double room = std::clamp(recent_bytes_ * absl::FDivDuration(kFrameTime, kMemory),
                                 kLeastFrameRoom, kMostFrameRoom);
  std::deque<Frame>& queue = queues_.begin()->second;
  Frame frame = std::move(queue.front());
  queue.pop_front();
  auto bytes = static_cast<double>(frame.ByteSizeLong());
  for (; !queue.empty() && frame.messages_size() < kMostFrameMessages; queue.pop_front()) {
    const auto more = static_cast<double>(queue.front().ByteSizeLong());
    if (bytes + more > room) break;
    bytes += more;
    for (v1::peer::Message& message : *queue.front().mutable_messages()) {
      *frame.add_messages() = std::move(message);
    }
  }
  if (queue.empty()) queues_.erase(queues_.begin());
  recent_bytes_ += bytes;
  return frame;
}

}  // namespace gradkv
