#ifndef GRADKV_SERVER_API_ALLOWANCE_H_
#define GRADKV_SERVER_API_ALLOWANCE_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "server/api/guard.h"
#include "server/protocol/call.h"

namespace gradkv {

size_t KeptOfRequest(const Call& call);  // In bytes, without its tensor.

// What one session may ask for, and how much of it at once.
class Allowance {
 public:
  static constexpr size_t kMostCalls = size_t{1} << 20;

  // All sessions with Access::kRead share `read_only`, so that their requests cannot crowd out
  // jobs.
  Allowance(Access access, size_t most_tensor_bytes, size_t memory_limit, MemoryBudget& read_only);

  // Before the call is given buffers. Keep the result until it is answered. A Close always passes.
  absl::StatusOr<Reservation> Admit(const Call& call) const;

  // `bytes` is what the call holds on the heap with no reservation.
  void OnBegun(size_t bytes);
  void OnAnswered(size_t bytes);

  Access access() const { return access_; }
  size_t unanswered() const { return calls_; }

 private:
  const Access access_;
  const size_t most_tensor_bytes_;
  const size_t most_bytes_;
  MemoryBudget& read_only_;
  size_t calls_ = 0;
  size_t bytes_ = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_API_ALLOWANCE_H_
