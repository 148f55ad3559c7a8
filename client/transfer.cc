#include "client/transfer.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "client/payload.h"
#include "proto/convert.h"
#include "tensor/status_macros.h"
#include "tensor/streaming.h"

namespace gradkv::client {
namespace {

void SetRange(const SharedRange& range, v1::SharedRange& wire) {
  wire.set_segment(range.segment);
  wire.set_offset(range.offset);
}

// Null for the host.
absl::StatusOr<Places::OnGpuPtr> PlaceOf(Places& places, const ConstTensorView& tensor) {
  if (!tensor.stream) return nullptr;
  GRADKV_ASSIGN_OR_RETURN(const int ordinal, Gpu::Holding(tensor.data));
  return places.Use(ordinal);
}

}  // namespace

absl::StatusOr<Transfer> Transfer::Locate(Places& places, const TensorSpec& spec,
                                          std::span<const ConstTensorView> inputs,
                                          const TensorView* output) {
  Transfer transfer;
  transfer.spec_ = spec;
  transfer.places_ = &places;
  transfer.host_ = places.Host();
  transfer.memory_ = transfer.host_.get();
  for (const ConstTensorView& input : inputs) {
    if (input.spec.bytes() == 0) continue;
    GRADKV_ASSIGN_OR_RETURN(const Places::OnGpuPtr place, PlaceOf(places, input));
    transfer.inputs_.push_back({input, place});
    transfer.bytes_ += input.spec.bytes();
  }
  if (output != nullptr && output->spec.bytes() > 0) {
    GRADKV_ASSIGN_OR_RETURN(const Places::OnGpuPtr place, PlaceOf(places, *output));
    transfer.output_ = {*output, place};
  }
  return transfer;
}

absl::StatusOr<Transfer> Transfer::Direct(Places& places, const TensorSpec& spec,
                                          const ConstTensorView* input, const TensorView* output) {
  GRADKV_ASSIGN_OR_RETURN(Transfer transfer,
                          Locate(places, spec, {input, input != nullptr ? 1U : 0U}, output));
  transfer.bytes_ = spec.bytes();
  transfer.output_uses_slot_ = true;
  transfer.StayOnGpuIfPossible();
  transfer.ReferToSharedEnds();
  return transfer;
}

absl::StatusOr<Transfer> Transfer::ViaHost(Places& places, const TensorSpec& spec,
                                           std::span<const ConstTensorView> inputs,
                                           const TensorView* output) {
  GRADKV_ASSIGN_OR_RETURN(Transfer transfer, Locate(places, spec, inputs, output));
  transfer.ReferToSharedEnds();
  return transfer;
}

void Transfer::StayOnGpuIfPossible() {
  if (!copies()) return;
  const Places::OnGpuPtr& place = output_ ? output_->place : inputs_[0].place;
  if (place == nullptr || place->link == nullptr) return;
  if (!inputs_.empty() && inputs_[0].place != place) return;
  link_ = place->link.get();
  memory_ = &link_->memory();
  output_stream_ = output_ ? *output_->stream : *inputs_[0].stream;
  input_stream_ = inputs_.empty() ? output_stream_ : *inputs_[0].stream;
}

void Transfer::ReferToSharedEnds() {
  if (inputs_.size() == 1) shared_input_ = memory_->Find(inputs_[0].data, inputs_[0].spec);
  if (output_ && output_uses_slot_) shared_output_ = memory_->Find(output_->data, output_->spec);
}

void Transfer::LeaveGpu() {
  if (!on_gpu()) return;
  link_ = nullptr;
  memory_ = host_.get();
  ReferToSharedEnds();
}

absl::StatusOr<SlotPtr> Transfer::TakeSlot() {
  absl::StatusOr<SlotPtr> slot = dropped() ? nullptr : memory_->TakeSlot(bytes_);
  if (!dropped()) {
    if (!on_gpu() || !absl::IsResourceExhausted(slot.status())) return slot;
    places_->WarnOfStaging(link_->gpu(), slot.status());
  }
  LeaveGpu();
  return nullptr;
}

absl::Status Transfer::Load(const Slot* slot, v1::Request& request) {
  if (!spec_) return absl::OkStatus();
  if (on_gpu()) {
    GRADKV_RETURN_IF_ERROR(TakeEvent());
    if (!on_gpu()) {
      slot = nullptr;
      output_uses_slot_ = false;
    }
  }
  *request.mutable_tensor() = ToProto(*spec_);
  if (shared_input_) SetRange(*shared_input_, *request.mutable_input());
  if (shared_output_) SetRange(*shared_output_, *request.mutable_output());
  if (slot != nullptr && CopiesInput()) SetRange(slot->range, *request.mutable_input());
  if (slot != nullptr && CopiesOutput() && output_uses_slot_) {
    SetRange(slot->range, *request.mutable_output());
  }
  notes_.lender = memory_->connection();
  if (request.has_input() && !on_gpu()) {
    notes_.input = {shared_input_ ? inputs_[0].data : slot->data, bytes_};
  }
  return on_gpu() ? LoadOnGpu(slot, request) : LoadOnHost(slot, request);
}

// A dropped connection's device memory and events may be gone, so then it leaves the GPU instead.
absl::Status Transfer::TakeEvent() {
  absl::StatusOr<SharedEventPtr> event = dropped() ? nullptr : link_->TakeEvent();
  if (dropped()) {
    LeaveGpu();
    return absl::OkStatus();
  }
  GRADKV_ASSIGN_OR_RETURN(event_, std::move(event));
  return absl::OkStatus();
}

// The daemon begins when the event is reached, so by its reply the caller's earlier work is done.
absl::Status Transfer::LoadOnGpu(const Slot* slot, v1::Request& request) {
  const Gpu& gpu = link_->gpu();
  request.set_after_event(event_->id);
  if (output_stream_ != input_stream_) {
    GRADKV_RETURN_IF_ERROR(gpu.QueueRecord(event_->event, output_stream_));
    GRADKV_RETURN_IF_ERROR(gpu.QueueWait(event_->event, input_stream_));
  }
  if (CopiesInput()) {
    GRADKV_RETURN_IF_ERROR(gpu.QueueCopy(slot->data, inputs_[0].data, bytes_, input_stream_));
  }
  return gpu.QueueRecord(event_->event, input_stream_);
}

absl::Status Transfer::LoadOnHost(const Slot* slot, v1::Request& request) const {
  if (output_ && output_->place != nullptr) {
    GRADKV_RETURN_IF_ERROR(output_->place->gpu->Await(*output_->stream));
  }
  if (!CopiesInput()) return absl::OkStatus();
  const Buffer message = slot != nullptr ? Buffer() : Buffer::Allocate(bytes_);
  std::byte* to = slot != nullptr ? slot->data : message.data();
  for (const End<ConstTensorView>& input : inputs_) {
    const size_t size = input.spec.bytes();
    if (input.place == nullptr) {
      CopyTensor(to, input.data, size);
    } else {
      GRADKV_RETURN_IF_ERROR(input.place->gpu->CopyToHost(to, input.data, size, *input.stream));
    }
    to += size;
  }
  if (slot == nullptr) request.set_data(message.Lend());
  return absl::OkStatus();
}

absl::Status Transfer::Unload(const SlotPtr& slot, const absl::StatusOr<Answer>& answer) {
  SharedEventPtr event = std::move(event_);
  if (answer.ok() && answer->detached) {
    // No daemon has waited for the event.
    if (event != nullptr) GRADKV_RETURN_IF_ERROR(link_->gpu().Await(input_stream_));
    return output_ ? FillOutput(slot.get(), *answer) : absl::OkStatus();
  }
  if (answer.ok()) return CopiesOutput() ? FillOutput(slot.get(), *answer) : absl::OkStatus();
  if (event != nullptr) link_->Abandon(std::move(event), CopiesInput() ? slot : nullptr);
  return absl::OkStatus();
}

absl::Status Transfer::FillOutput(const Slot* slot, const Answer& answer) const {
  GRADKV_RETURN_IF_ERROR(CheckReturned(answer, output_->spec));
  const size_t size = output_->spec.bytes();
  const bool in_slot = slot != nullptr && output_uses_slot_ && !answer.detached;
  if (on_gpu() && in_slot) return link_->gpu().Copy(output_->data, slot->data, size);
  if (output_->place != nullptr) {
    const Gpu& gpu = *output_->place->gpu;
    if (in_slot) return gpu.CopyFromHost(output_->data, slot->data, size);
    GRADKV_ASSIGN_OR_RETURN(const Tensor result, TakeTensor(answer));
    return gpu.CopyFromHost(output_->data, result.data(), size);
  }
  if (!in_slot) return CopyPayload(answer, 0, size, output_->data);
  CopyTensor(output_->data, slot->data, size);
  return absl::OkStatus();
}

}  // namespace gradkv::client
