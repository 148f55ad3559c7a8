#include "server/api/allowance.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace gradkv {
namespace {

bool ChangesNothing(Verb verb) {
  return verb == Verb::kPull || verb == Verb::kPullRows || verb == Verb::kExportRows ||
         verb == Verb::kListKeys || verb == Verb::kSnapshot;
}

}  // namespace

Allowance::Allowance(Access access, size_t most_tensor_bytes, size_t memory_limit)
    : access_(access),
      most_tensor_bytes_(most_tensor_bytes),
      most_bytes_(std::max(memory_limit, size_t{1} << 30)) {}

absl::Status Allowance::Check(const Call& call) const {
  if (call.verb == Verb::kClose) return absl::OkStatus();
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
  return absl::OkStatus();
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
