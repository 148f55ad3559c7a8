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

}  // namespace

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
