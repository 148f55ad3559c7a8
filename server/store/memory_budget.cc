#include "server/store/memory_budget.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

double MiB(size_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

}  // namespace

absl::StatusOr<Reservation> MemoryBudget::Reserve(size_t bytes) {
  Reservation reservation;
  GRADKV_RETURN_IF_ERROR(Grow(reservation, bytes));
  return reservation;
}

absl::Status MemoryBudget::Grow(Reservation& reservation, size_t bytes) {
  const size_t held = reservation ? reservation.get_deleter().bytes : 0;
  if (bytes <= held) return absl::OkStatus();
  const size_t more = bytes - held;
  size_t before = reserved_;
  do {
    if (more > limit_ - before) return Refusal(more);
  } while (!reserved_.compare_exchange_weak(before, before + more));
  if (!reservation) reservation.reset(this);
  reservation.get_deleter().bytes = bytes;
  return absl::OkStatus();
}

void MemoryBudget::Shrink(Reservation& reservation, size_t bytes) {
  if (!reservation || reservation.get_deleter().bytes <= bytes) return;
  reserved_ -= std::exchange(reservation.get_deleter().bytes, bytes) - bytes;
}

absl::StatusOr<Buffer> MemoryBudget::Allocate(size_t bytes) {
  GRADKV_ASSIGN_OR_RETURN(Reservation reservation, Reserve(bytes));
  const auto both = std::make_shared<std::pair<Reservation, Buffer>>(std::move(reservation),
                                                                     Buffer::Allocate(bytes));
  return Buffer({both, both->second.data()}, bytes);
}

absl::Status MemoryBudget::CheckLimit(size_t bytes) const {
  return bytes <= limit_ ? absl::OkStatus() : Refusal(bytes);
}

absl::Status MemoryBudget::CheckKeys(size_t count) const {
  if (count <= most_keys_) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrFormat("the daemon on %s allows a job %d keys; delete some, or raise its --max-keys",
                      host_, most_keys_));
}

absl::Status MemoryBudget::Refusal(size_t bytes) const {
  return absl::ResourceExhaustedError(absl::StrFormat(
      "the daemon on %s needs %.1f MiB for this, but has only %.1f of its %.1f MiB left; delete "
      "keys, drop kept jobs or raise its --memory-limit",
      host_, MiB(bytes), MiB(limit_ - reserved_), MiB(limit_)));
}

}  // namespace gradkv
