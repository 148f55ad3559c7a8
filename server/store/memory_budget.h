#ifndef GRADKV_SERVER_STORE_MEMORY_BUDGET_H_
#define GRADKV_SERVER_STORE_MEMORY_BUDGET_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "tensor/buffer.h"

namespace gradkv {

// Counts memory that has been promised, against a limit. Thread-safe.
class MemoryBudget {
 public:
  struct GiveBack {
    size_t bytes;
    void operator()(MemoryBudget* budget) const { budget->reserved_ -= bytes; }
  };
  // Must not outlive the budget.
  using Reservation = std::unique_ptr<MemoryBudget, GiveBack>;

  // `host` is named in refusals, which other hosts' workers read too.
  MemoryBudget(size_t limit, std::string host, size_t most_keys = SIZE_MAX)
      : limit_(limit), most_keys_(most_keys), host_(std::move(host)) {}

  // ResourceExhausted if it does not fit.
  absl::StatusOr<Reservation> Reserve(size_t bytes);

  // Makes `reservation`, which may be empty, at least `bytes`, or fails and leaves it as it is.
  absl::Status Grow(Reservation& reservation, size_t bytes);

  // Makes `reservation`, which may be empty, at most `bytes`.
  void Shrink(Reservation& reservation, size_t bytes);

  // Uninitialized memory that is counted for as long as it lives.
  absl::StatusOr<Buffer> Allocate(size_t bytes);

  // ResourceExhausted if it could not fit even with nothing else reserved.
  absl::Status CheckLimit(size_t bytes) const;

  // ResourceExhausted if one job may not have so many keys. That bounds what is not counted here:
  // their names and rules.
  absl::Status CheckKeys(size_t count) const;

  size_t limit() const { return limit_; }
  size_t reserved() const { return reserved_; }

 private:
  absl::Status Refusal(size_t bytes) const;

  const size_t limit_;
  const size_t most_keys_;
  const std::string host_;
  std::atomic<size_t> reserved_ = 0;
};

using Reservation = MemoryBudget::Reservation;

}  // namespace gradkv

#endif  // GRADKV_SERVER_STORE_MEMORY_BUDGET_H_
