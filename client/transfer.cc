#include "client/transfer.h"

#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

void SetRange(const SharedRange& range, v1::SharedRange& wire) {
  wire.set_segment(range.segment);
  wire.set_offset(range.offset);
}

absl::Status CheckOneTensor(const v1::Reply& reply) {
  if (reply.tensors_size() == 1) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("the daemon returned ", reply.tensors_size(), " tensors instead of one"));
}

// Whether the reply's segment, or else its data, reaches to `end`.
absl::Status CheckPayload(const Answer& answer, size_t end) {
  GRADKV_RETURN_IF_ERROR(answer.segment.status());
  const v1::Reply& reply = answer.reply;
  const size_t size = reply.has_segment() ? answer.segment->size() : reply.data().size();
  if (end <= size) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("the daemon returned ", size, " bytes of ", end));
}

void CopyPayload(const Answer& answer, size_t offset, size_t bytes, std::byte* to) {
  if (answer.reply.has_segment()) {
    std::memcpy(to, answer.segment->data() + offset, bytes);
  } else {
    CopyCord(answer.reply.data().Subcord(offset, bytes), to);
  }
}

}  // namespace

Transfer::Transfer(const SharedMemory& memory, const TensorSpec& spec, const std::byte* input,
                   std::byte* output)
    : spec_(spec) {
  if (spec.bytes() == 0) return;
  shared_input_ = memory.Find(input, spec);
  shared_output_ = memory.Find(output, spec);
  if (!shared_input_) input_ = input;
  if (!shared_output_) output_ = output;
}

void Transfer::Load(const Slot* slot, v1::Request& request) const {
  if (!spec_) return;
  *request.mutable_tensor() = ToProto(*spec_);
  if (shared_input_) {
    SetRange(*shared_input_, *request.mutable_input());
  } else if (input_ != nullptr && slot != nullptr) {
    std::memcpy(slot->data, input_, bytes());
    SetRange(slot->range, *request.mutable_input());
  } else if (input_ != nullptr) {
    const Buffer copy = Buffer::Allocate(bytes());
    std::memcpy(copy.data(), input_, bytes());
    request.set_data(copy.Lend());
  }
  if (shared_output_) {
    SetRange(*shared_output_, *request.mutable_output());
  } else if (output_ != nullptr && slot != nullptr) {
    SetRange(slot->range, *request.mutable_output());
  }
}

absl::Status Transfer::Unload(const Slot* slot, const Answer& answer) const {
  if (!spec_ || output_ == nullptr) return absl::OkStatus();
  GRADKV_RETURN_IF_ERROR(CheckOneTensor(answer.reply));
  GRADKV_ASSIGN_OR_RETURN(const TensorSpec spec, FromProto(answer.reply.tensors(0)));
  if (spec != *spec_) {
    return absl::InternalError(
        absl::StrCat("the daemon returned ", spec.ToString(), " for ", spec_->ToString()));
  }
  if (slot != nullptr) {
    std::memcpy(output_, slot->data, bytes());
  } else {
    GRADKV_RETURN_IF_ERROR(CheckPayload(answer, bytes()));
    CopyPayload(answer, 0, bytes(), output_);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Tensor>> TakeTensors(const Answer& answer) {
  std::vector<Tensor> tensors;
  size_t offset = 0;
  for (const v1::TensorSpec& wire : answer.reply.tensors()) {
    GRADKV_ASSIGN_OR_RETURN(const TensorSpec spec, FromProto(wire));
    const size_t bytes = spec.bytes();
    GRADKV_RETURN_IF_ERROR(CheckPayload(answer, offset + bytes));
    if (answer.reply.has_segment() && offset % ElementSize(spec.dtype) == 0) {
      tensors.emplace_back(spec, answer.segment->Slice(offset, bytes));
    } else {
      CopyPayload(answer, offset, bytes, tensors.emplace_back(spec).data());
    }
    offset += bytes;
  }
  return tensors;
}

absl::StatusOr<Tensor> TakeTensor(const Answer& answer) {
  GRADKV_RETURN_IF_ERROR(CheckOneTensor(answer.reply));
  GRADKV_ASSIGN_OR_RETURN(std::vector<Tensor> tensors, TakeTensors(answer));
  return std::move(tensors.front());
}

}  // namespace gradkv::client
