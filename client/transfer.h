#ifndef GRADKV_CLIENT_TRANSFER_H_
#define GRADKV_CLIENT_TRANSFER_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "client/gpu_link.h"
#include "client/places.h"
#include "client/session.h"
#include "client/shared_memory.h"
#include "gradkv/v1/gradkv.pb.h"
#include "tensor/tensor.h"

namespace gradkv::client {

// One call's tensor on its way from the caller's memory to the daemon, and back. Each way it goes
// by reference if it lies in shared memory, else through a slot, else in the messages. It stays on
// a GPU if both ends are there and the daemon shares that GPU; otherwise it goes through the host.
class Transfer {
 public:
  Transfer() = default;  // For a call with no tensor.

  // For a call that takes `output` and device memory. A null end means that nothing goes that way.
  static absl::StatusOr<Transfer> Direct(Places& places, const TensorSpec& spec,
                                         const ConstTensorView* input, const TensorView* output);

  // For the other calls. The request's bytes are those of `inputs`, one after another, and
  // `output` is filled from the reply.
  static absl::StatusOr<Transfer> ViaHost(Places& places, const TensorSpec& spec,
                                          std::span<const ConstTensorView> inputs,
                                          const TensorView* output = nullptr);

  // Where its slot has to lie, and how large. Null for a call with no tensor.
  SharedMemory* memory() const { return memory_; }
  size_t bytes() const { return bytes_; }

  bool on_gpu() const { return link_ != nullptr; }

  // Whether an end lies outside shared memory. On a GPU it then must have a slot.
  bool copies() const { return CopiesInput() || CopiesOutput(); }

  // Makes it go through the host. Only before it has a slot.
  void LeaveGpu();

  // A new slot. If the GPU has no room for one, or the connection is dropped, this is null, and the
  // tensor goes through the host.
  absl::StatusOr<SlotPtr> TakeSlot();

  // Copies the input, or queues that copy. `slot` is null or large enough.
  absl::Status Load(const Slot* slot, v1::Request& request);

  const CallNotes& notes() const { return notes_; }  // After Load.

  // Fills the output, unless the call failed or the reply is not what was asked for. `slot` is the
  // one given to Load. Only for a detached answer does it wait for the caller's stream. The result
  // is about the filling.
  absl::Status Unload(const SlotPtr& slot, const absl::StatusOr<Answer>& answer);

 private:
  // A tensor of the caller's that is not empty.
  template <typename View>
  struct End : View {
    Places::OnGpuPtr place;  // Null on the host.
  };

  static absl::StatusOr<Transfer> Locate(Places& places, const TensorSpec& spec,
                                         std::span<const ConstTensorView> inputs,
                                         const TensorView* output);
  bool CopiesInput() const { return !inputs_.empty() && !shared_input_; }
  bool CopiesOutput() const { return output_ && !shared_output_; }

  bool dropped() const { return memory_->connection()->dropped(); }

  void StayOnGpuIfPossible();
  void ReferToSharedEnds();

  absl::Status TakeEvent();
  absl::Status LoadOnGpu(const Slot* slot, v1::Request& request);
  absl::Status LoadOnHost(const Slot* slot, v1::Request& request) const;
  absl::Status FillOutput(const Slot* slot, const Answer& answer) const;

  std::optional<TensorSpec> spec_;
  size_t bytes_ = 0;
  Places* places_ = nullptr;
  std::shared_ptr<SharedMemory> host_;
  SharedMemory* memory_ = nullptr;  // That, or the link's.
  CallNotes notes_;

  // An end is copied unless it has a shared range.
  std::vector<End<ConstTensorView>> inputs_;
  std::optional<End<TensorView>> output_;
  std::optional<SharedRange> shared_input_;
  std::optional<SharedRange> shared_output_;
  bool output_uses_slot_ = false;

  GpuLink* link_ = nullptr;           // Of one of the ends.
  GpuStream input_stream_ = nullptr;  // With one end, both are its stream.
  GpuStream output_stream_ = nullptr;
  SharedEventPtr event_;
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_TRANSFER_H_
