#include "server/store/stored_key.h"

#include <utility>

#include "absl/log/check.h"
#include "tensor/kernels.h"
#include "tensor/status_macros.h"

namespace gradkv {

void StoredKey::Update::Apply(size_t offset, const absl::Cord& reduced) const {
  if (optimizer_) {
    SgdStep(dtype_, optimizer_->lr, from_ + offset, reduced, to_ + offset);
  } else {
    CopyCord(reduced, to_ + offset);
  }
}

StoredKey::StoredKey(TensorSpec spec, UpdateRule rule, uint64_t generation, Reservation reservation)
    : spec_(std::move(spec)),
      rule_(rule),
      generation_(generation),
      reservation_(std::move(reservation)),
      value_(Buffer::Allocate(spec_.bytes())) {}

absl::StatusOr<absl::Cord> StoredKey::Pin() {
  CHECK(readable());
  if (value_.size() == 0) return absl::Cord();
  std::shared_ptr<Pinned> pin = current_pin_.lock();
  if (pin == nullptr) {
    pin = std::make_shared<Pinned>(Pinned{value_});
    if (covered_pin_.expired()) {
      covered_pin_ = pin;
    } else {
      GRADKV_ASSIGN_OR_RETURN(pin->reservation, reservation_->Reserve(value_.size()));
    }
    current_pin_ = pin;
  }
  return Buffer({pin, value_.data()}, value_.size()).Lend();
}

StoredKey::Update StoredKey::BeginUpdate() {
  CHECK(!next_);
  next_ = value_.shared() ? Buffer::Allocate(value_.size()) : value_;
  Update update;
  update.dtype_ = spec_.dtype;
  if (next_round_ > 0) update.optimizer_ = rule_.optimizer;
  update.from_ = value_.data();
  update.to_ = next_->data();
  return update;
}

void StoredKey::FinishRound() {
  if (next_) {
    value_ = *std::exchange(next_, std::nullopt);
    current_pin_.reset();
  }
  ++next_round_;
}

}  // namespace gradkv
