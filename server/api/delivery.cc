#include "server/api/delivery.h"

#include <utility>

#include "server/api/replies.h"

namespace gradkv {

void Deliver(EventLoop& loop, LocalBackEnd& back_end, SessionMemory& memory,
             const SessionMemory::Placement& placement, v1::Reply reply,
             const std::function<void(v1::Reply)>& send) {
  if (placement.result && !reply.has_error() && reply.data().empty()) {
    reply.set_data(placement.result->Lend());
  }
  const absl::Cord data = reply.data();
  if (placement.output && !data.empty()) {
    reply.clear_data();
    if (placement.output->gpu()) {
      return CopyToDevice(loop, back_end, data, *placement.output,
                          [send, reply](const absl::Status& status) {
                            send(status.ok() ? reply : ReplyWith(status));
                          });
    }
    return CopyInParallel(loop, data, *placement.output, [send, reply] { send(reply); });
  }
  if (!memory.shared() || data.size() <= kSmallTensorBytes) return send(std::move(reply));
  // If there is no room for a segment, or for its descriptor, the bytes still go inline.
  absl::StatusOr<Segment> segment = memory.NewSegment(data.size());
  if (!segment.ok()) return send(std::move(reply));
  const Buffer to = segment->memory;
  CopyInParallel(
      loop, data, to,
      [&memory, send, reply = std::move(reply), segment = *std::move(segment)]() mutable {
        // An Allocate has no other way, so it must find room.
        if (memory.lifeline().crowded()) return send(std::move(reply));
        if (const auto given = memory.HandOver(segment); given.ok()) {
          *reply.mutable_segment() = *given;
          reply.clear_data();
        }
        send(std::move(reply));
      });
}

}  // namespace gradkv
