#include "server/api/session_memory.h"

#include <functional>

#include "absl/strings/str_cat.h"
#include "server/api/translate.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

absl::Status NoSuchSegment(uint64_t segment) {
  return absl::InvalidArgumentError(absl::StrCat("this session has no segment ", segment));
}

bool TakesDeviceMemory(Verb verb) {
  return verb == Verb::kInit || verb == Verb::kPush || verb == Verb::kPull ||
         verb == Verb::kPushPull || verb == Verb::kAllReduce;
}

bool OverlapInPart(const Buffer& a, const Buffer& b) {
  const std::less<> before;
  return a.data() != b.data() && before(a.data(), b.data() + b.size()) &&
         before(b.data(), a.data() + a.size());
}

}  // namespace

absl::StatusOr<Segment> SessionMemory::NewSegment(size_t size) {
  if (!shared()) {
    return absl::FailedPreconditionError("this session has no shared memory: Join had no ticket");
  }
  if (size == 0) return absl::InvalidArgumentError("the size is 0");
  return Segment::Create(size, budget_);
}

absl::StatusOr<v1::Segment> SessionMemory::HandOver(const Segment& segment) {
  GRADKV_RETURN_IF_ERROR(lifeline_->Send(++last_segment_, segment.descriptor));
  v1::Segment result;
  result.set_id(last_segment_);
  result.set_size(segment.memory.size());
  return result;
}

absl::StatusOr<v1::Segment> SessionMemory::Allocate(size_t size) {
  GRADKV_ASSIGN_OR_RETURN(const Segment segment, NewSegment(size));
  GRADKV_ASSIGN_OR_RETURN(v1::Segment result, HandOver(segment));
  segments_[result.id()] = segment.memory;
  return result;
}

absl::Status SessionMemory::Release(uint64_t segment) {
  return segments_.erase(segment) > 0 ? absl::OkStatus() : NoSuchSegment(segment);
}

v1::Segment SessionMemory::Adopt(const ExportedBuffer& buffer) {
  segments_[++last_segment_] = buffer.memory;
  v1::Segment result;
  result.set_id(last_segment_);
  result.set_size(buffer.memory.size());
  result.set_ipc_handle(buffer.handle);
  return result;
}

v1::SharedEvent SessionMemory::Adopt(std::shared_ptr<const ExportedEvent> event) {
  v1::SharedEvent result;
  result.set_ipc_handle(event->handle());
  events_.push_back(std::move(event));
  result.set_id(events_.size());
  return result;
}

absl::StatusOr<std::shared_ptr<const ExportedEvent>> SessionMemory::FindEvent(uint64_t id) const {
  if (id > events_.size()) {
    return absl::InvalidArgumentError(absl::StrCat("this session has no event ", id));
  }
  return id == 0 ? nullptr : events_[id - 1];
}

void SessionMemory::End() {
  for (const auto& [id, segment] : std::exchange(segments_, {})) {
    if (segment.gpu()) lifeline_->Keep(std::make_shared<Buffer>(segment));
  }
  for (const auto& event : std::exchange(events_, {})) lifeline_->Keep(event);
  lifeline_.reset();
}

absl::StatusOr<SessionMemory::Placement> SessionMemory::Place(const v1::Request& request,
                                                              Call& call) {
  Placement placement;
  if (HasInput(call) && call.weight > 0) {
    GRADKV_ASSIGN_OR_RETURN(call.input,
                            request.has_input() ? Find(request.input(), call) : OnHeap(call));
    if (!request.has_input()) placement.upload = call.input;
  }
  const bool round_writes = call.verb == Verb::kPushPull || call.verb == Verb::kAllReduce;
  if (request.has_output()) {
    if (!round_writes && call.verb != Verb::kPull) {
      return absl::InvalidArgumentError("this call takes no output");
    }
    GRADKV_ASSIGN_OR_RETURN(placement.output, Find(request.output(), call));
    if (OverlapInPart(call.input, *placement.output)) {
      return absl::InvalidArgumentError("the input and the output overlap, but are not the same");
    }
    if (round_writes) call.output = placement.output;
  } else if (round_writes) {
    GRADKV_ASSIGN_OR_RETURN(placement.result, placement.upload ? call.input : OnHeap(call));
    call.output = placement.result;
  }
  return placement;
}

absl::StatusOr<Buffer> SessionMemory::Find(const v1::SharedRange& range, const Call& call) const {
  const auto found = segments_.find(range.segment());
  if (found == segments_.end()) return NoSuchSegment(range.segment());
  const Buffer& segment = found->second;
  if (segment.gpu() && !TakesDeviceMemory(call.verb)) {
    return absl::InvalidArgumentError(
        "device memory serves only init, push, pull, push_pull and all_reduce");
  }
  if (range.offset() > segment.size() || InputBytes(call) > segment.size() - range.offset() ||
      range.offset() % InputAlignment(call) != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(call.tensor.ToString(), " at offset ", range.offset(),
                     " is misaligned, or outside its segment of ", segment.size(), " bytes"));
  }
  return segment.Slice(range.offset(), InputBytes(call));
}

absl::StatusOr<Buffer> SessionMemory::OnHeap(Call& call) {
  const size_t bytes = InputBytes(call);
  const bool covered = !shared() && HasStandingRoom(call);
  GRADKV_RETURN_IF_ERROR(covered || bytes <= kSmallTensorBytes
                             ? budget_.CheckLimit(bytes)
                             : budget_.Grow(call.reservation, bytes));
  return Buffer::Allocate(bytes);
}

}  // namespace gradkv
