#include "topology/read/text.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "topology/hardware.h"
#include "topology/model.h"

namespace gradkv {

absl::Status LineError(int line, std::string_view cause) {
  return absl::InvalidArgumentError(absl::StrCat("line ", line, ": ", cause));
}

std::string Quoted(std::string_view text) {
  constexpr size_t kShown = 24;
  return absl::StrCat("\"", absl::CHexEscape(text.substr(0, kShown)),
                      text.size() > kShown ? "...\"" : "\"");
}

absl::Status CheckGpuCount(int line, size_t count) {
  if (count <= kMaxGpus) return absl::OkStatus();
  return LineError(line, absl::StrCat(count, " GPUs are over the limit of ", kMaxGpus));
}

bool IsAmount(double amount) {
  return amount == 0 || (amount >= kLeastAmount && amount <= kMostAmount);
}

std::string AmountRange() { return absl::StrCat("from ", kLeastAmount, " to ", kMostAmount); }

absl::Status AsymmetryError(int line, int from, int to, std::string_view entry, int other_line,
                            std::string_view other_entry) {
  return LineError(
      line, absl::StrCat("the links are not symmetric: GPU", from, " to GPU", to, " is ", entry,
                         ", but line ", other_line, " gives ", other_entry, " the other way"));
}

}  // namespace gradkv
