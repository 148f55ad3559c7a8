#include "client/payload.h"

#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

absl::Status CheckCount(const absl::StatusOr<Answer>& answer, int count) {
  GRADKV_RETURN_IF_ERROR(answer.status());
  if (answer->reply.tensors_size() == count) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("the daemon returned ", answer->reply.tensors_size(),
                                          " tensors instead of ", count));
}

absl::Status CheckReaches(const Answer& answer, size_t end) {
  GRADKV_RETURN_IF_ERROR(answer.segment.status());
  const v1::Reply& reply = answer.reply;
  const size_t size = reply.has_segment() ? answer.segment->size() : reply.data().size();
  if (end <= size) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("the daemon returned ", size, " bytes of ", end));
}

// The tensor at `offset`, which moves past it.
absl::StatusOr<Tensor> TakeNext(const Answer& answer, const v1::TensorSpec& wire, size_t& offset) {
  GRADKV_ASSIGN_OR_RETURN(const TensorSpec spec, FromProto(wire));
  const size_t start = std::exchange(offset, offset + spec.bytes());
  GRADKV_RETURN_IF_ERROR(CheckReaches(answer, offset));
  if (answer.reply.has_segment() && start % ElementSize(spec.dtype) == 0) {
    return Tensor(spec, answer.segment->Slice(start, spec.bytes()));
  }
  Tensor tensor(spec);
  GRADKV_RETURN_IF_ERROR(CopyPayload(answer, start, spec.bytes(), tensor.data()));
  return tensor;
}

}  // namespace

absl::Status CheckReturned(const Answer& answer, const TensorSpec& expected) {
  const auto& tensors = answer.reply.tensors();
  if (tensors.size() != 1) return absl::InternalError("the daemon did not return one tensor");
  GRADKV_ASSIGN_OR_RETURN(const TensorSpec spec, FromProto(tensors[0]));
  if (spec == expected) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("the daemon returned ", spec.ToString(), " for ", expected.ToString()));
}

absl::Status CopyPayload(const Answer& answer, size_t offset, size_t bytes, std::byte* to) {
  GRADKV_RETURN_IF_ERROR(CheckReaches(answer, offset + bytes));
  if (answer.reply.has_segment()) {
    std::memcpy(to, answer.segment->data() + offset, bytes);
  } else {
    CopyCord(answer.reply.data().Subcord(offset, bytes), to);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Tensor>> TakeTensors(const absl::StatusOr<Answer>& answer) {
  GRADKV_RETURN_IF_ERROR(answer.status());
  std::vector<Tensor> tensors;
  size_t offset = 0;
  for (const v1::TensorSpec& wire : answer->reply.tensors()) {
    GRADKV_ASSIGN_OR_RETURN(tensors.emplace_back(), TakeNext(*answer, wire, offset));
  }
  return tensors;
}

absl::StatusOr<Tensor> TakeTensor(const absl::StatusOr<Answer>& answer) {
  GRADKV_RETURN_IF_ERROR(CheckCount(answer, 1));
  GRADKV_ASSIGN_OR_RETURN(std::vector<Tensor> tensors, TakeTensors(answer));
  return std::move(tensors[0]);
}

absl::StatusOr<Rows> TakeRows(const absl::StatusOr<Answer>& answer) {
  GRADKV_RETURN_IF_ERROR(CheckCount(answer, 2));
  GRADKV_ASSIGN_OR_RETURN(std::vector<Tensor> tensors, TakeTensors(answer));
  return Rows{std::move(tensors[0]), std::move(tensors[1])};
}

absl::StatusOr<KeySnapshot> TakeSnapshot(const absl::StatusOr<Answer>& answer) {
  GRADKV_RETURN_IF_ERROR(answer.status());
  KeySnapshot snapshot{.round = answer->reply.round()};
  size_t offset = 0;
  for (const v1::KeyInfo& key : answer->reply.keys()) {
    GRADKV_ASSIGN_OR_RETURN(snapshot.values[key.key()], TakeNext(*answer, key.tensor(), offset));
  }
  return snapshot;
}

}  // namespace gradkv::client
