#ifndef GRADKV_SERVER_API_SESSION_MEMORY_H_
#define GRADKV_SERVER_API_SESSION_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/api/descriptor_socket.h"
#include "server/api/segment.h"
#include "server/local/local_back_end.h"
#include "server/protocol/call.h"

namespace gradkv {

// Smaller tensors are cheaper to send in a message than to give a segment or a reservation.
inline constexpr size_t kSmallTensorBytes = size_t{64} << 10;

// Where the bytes of one session's tensors are: in its segments, or on the daemon's heap.
class SessionMemory {
 public:
  struct Placement {
    std::optional<Buffer> upload;  // To be filled from the request's `data`.
    std::optional<Buffer> output;  // The client's own choice.
    std::optional<Buffer> result;  // Where the result will be, if the client made no choice.
  };

  explicit SessionMemory(MemoryBudget& budget) : budget_(budget) {}

  void Share(std::shared_ptr<Lifeline> lifeline) { lifeline_ = std::move(lifeline); }
  bool shared() const { return lifeline_ != nullptr; }
  const Lifeline& lifeline() const { return *lifeline_; }  // Only if shared.

  absl::StatusOr<v1::Segment> Allocate(size_t size);
  absl::Status Release(uint64_t segment);

  v1::Segment Adopt(const ExportedBuffer& buffer);
  v1::SharedEvent Adopt(std::shared_ptr<const ExportedEvent> event);

  // Null for the id 0.
  absl::StatusOr<std::shared_ptr<const ExportedEvent>> FindEvent(uint64_t id) const;

  // CUDA forbids freeing what the client still has open, so that goes with the lifeline.
  void End();

  // A segment that the session does not keep: make it, fill it, then pass it to the client.
  absl::StatusOr<Segment> NewSegment(size_t size);
  absl::StatusOr<v1::Segment> HandOver(const Segment& segment);

  // Gives the call its buffers.
  absl::StatusOr<Placement> Place(const v1::Request& request, Call& call);

 private:
  absl::StatusOr<Buffer> Find(const v1::SharedRange& range, const Call& call) const;
  absl::StatusOr<Buffer> OnHeap(Call& call);

  MemoryBudget& budget_;
  std::shared_ptr<Lifeline> lifeline_;
  absl::flat_hash_map<uint64_t, Buffer> segments_;
  uint64_t last_segment_ = 0;
  std::vector<std::shared_ptr<const ExportedEvent>> events_;  // By id, from 1.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_API_SESSION_MEMORY_H_
