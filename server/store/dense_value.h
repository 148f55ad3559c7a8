#ifndef GRADKV_SERVER_STORE_DENSE_VALUE_H_
#define GRADKV_SERVER_STORE_DENSE_VALUE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "server/store/fields.h"
#include "server/store/memory_budget.h"
#include "tensor/buffer.h"
#include "tensor/spec.h"
#include "tensor/stepper.h"

namespace gradkv {

// A dense key's bytes on one host: the value, its master copy and its optimizer's state. Not
// thread-safe, but for Update::Apply.
class DenseValue {
 public:
  // Writes the next version. Valid until FinishUpdate, and while the value lives.
  class Update {
   public:
    // Any thread may apply any part, each part once. `data` holds whole elements.
    void Apply(size_t offset, const absl::Cord& data) const;

   private:
    friend DenseValue;

    void Step(size_t offset, const absl::Cord& gradient) const;

    DType dtype_ = DType::kFloat32;
    bool adds_ = false;
    std::optional<Stepper> stepper_;
    Stepper::Memory memory_{};

    // What is new with this update is filled part by part, on the threads that apply it.
    bool new_master_ = false;
    std::optional<Optimizer> new_state_;
  };

  // Reserves the value, and the copy that an update makes while readers pin it. The bytes are
  // undefined until the first update. The budget outlives the result.
  static absl::StatusOr<std::unique_ptr<DenseValue>> Create(const TensorSpec& spec,
                                                            MemoryBudget& budget);

  // Reserves what steps of this optimizer need.
  absl::Status MakeRoomFor(const Optimizer& optimizer);

  // False while an update is writing over the only copy.
  bool readable() const { return !next_ || next_->data() != value_.data(); }

  // The current version, which stays as it is while the Cord lives. Needs readable(). One pinned
  // version is covered; each further one is reserved, or ResourceExhausted.
  absl::StatusOr<absl::Cord> Pin();

  // The version being written, or else the current one. It pins nothing.
  const std::byte* newest() const { return next_ ? next_->data() : value_.data(); }

  // In place, unless the current version is pinned. All of it must then be applied.
  Update BeginReplace();
  Update BeginAdd();
  Update BeginStep(const Optimizer& optimizer, uint64_t number, double clip);

  void FinishUpdate();  // Publishes the update, if there is one.

  // Between updates. Not a copy: the next step changes the state under the Cords.
  Fields Export() const;

  // For a value that nobody else uses yet. InvalidArgument if Export could not have given these.
  absl::Status Import(const Fields& fields);

 private:
  struct Pinned {
    Buffer value;
    Reservation reservation;
  };

  DenseValue(TensorSpec spec, MemoryBudget& budget, Reservation reservation);

  TensorSpec StateSpec() const { return {StateDType(spec_.dtype), spec_.shape}; }
  bool needs_master() const { return StateDType(spec_.dtype) != spec_.dtype; }
  absl::Status MakeRoomFor(size_t state_tensors);

  const TensorSpec spec_;
  MemoryBudget& budget_;
  const Reservation reservation_;
  Buffer value_;
  std::optional<Buffer> next_;
  std::weak_ptr<Pinned> current_pin_;
  std::weak_ptr<Pinned> covered_pin_;

  Reservation state_reservation_;
  std::optional<Buffer> master_;
  std::map<std::string, Buffer, std::less<>> state_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_STORE_DENSE_VALUE_H_
