#include "server/api/allowance.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "server/api/translate.h"
#include "tensor/status.h"

namespace gradkv {
namespace {

bool ChangesNothing(Verb verb) {
  return verb == Verb::kPull || verb == Verb::kPullRows || verb == Verb::kExportRows ||
         verb == Verb::kListKeys || verb == Verb::kSnapshot;
}

}  // namespace

size_t KeptOfRequest(const Call& call) {
  const size_t whole = call.request ? call.request->SpaceUsedLong() : 0;
  switch (call.verb) {
    case Verb::kSnapshot:
      return whole + call.snapshot.SpaceUsedLong();
    case Verb::kGetBatch:
      return whole + call.batch.SpaceUsedLong();
    case Verb::kSupplyOrder:
      return whole + call.order.SpaceUsedLong();
    case Verb::kNextStep:
      return whole + call.next_step.SpaceUsedLong();
    case Verb::kSave:
      return whole + call.checkpoint.SpaceUsedLong();
    default:
      return whole;
  }
}

Allowance::Allowance(Access access, size_t most_tensor_bytes, size_t memory_limit,
                     MemoryBudget& read_only)
    : access_(access),
      most_tensor_bytes_(most_tensor_bytes),
      most_bytes_(std::max(memory_limit, size_t{1} << 30)),
      read_only_(read_only) {}

absl::StatusOr<Reservation> Allowance::Admit(const Call& call) const {
  if (call.verb == Verb::kClose) return Reservation();
  if (access_ == Access::kRead && !ChangesNothing(call.verb)) return OnlyReads();
  if (call.tensor.bytes() > most_tensor_bytes_) {
    return absl::ResourceExhaustedError(absl::StrCat(
        call.tensor.ToString(), " has ", call.tensor.bytes(), " bytes, but the daemon allows ",
        most_tensor_bytes_, "; split the tensor, or raise its --max-tensor-size"));
  }
  if (calls_ >= kMostCalls || bytes_ >= most_bytes_) {
    return absl::ResourceExhaustedError(
        absl::StrCat("this client has ", calls_, " unanswered calls with ", bytes_ >> 20,
                     " MiB of data, and may have ", kMostCalls, " calls or ", most_bytes_ >> 20,
                     " MiB; wait for some of them"));
  }
  if (access_ == Access::kFull) return Reservation();
  absl::StatusOr<Reservation> share = read_only_.Reserve(sizeof(Call) + KeptOfRequest(call) +
                                                         (HasInput(call) ? InputBytes(call) : 0));
  if (share.ok()) return share;
  return WithContext("requests with the read-only token share a quarter of the memory",
                     share.status());
}

void Allowance::OnBegun(size_t bytes) {
  ++calls_;
  bytes_ += bytes;
}

void Allowance::OnAnswered(size_t bytes) {
  --calls_;
  bytes_ -= bytes;
}

}  // namespace gradkv
