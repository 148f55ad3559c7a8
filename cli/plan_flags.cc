#include "cli/plan_flags.h"

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "cli/text.h"
#include "tensor/status_macros.h"
#include "topology/read/text.h"

namespace gradkv::cli {

absl::StatusOr<double> OverrideFlag::Parse(std::string_view text) const {
  constexpr int kMostLinks = 1000;
  if (field == &Overrides::switch_links) return ParseInteger(text, 0, kMostLinks);
  double value = 0;
  if (absl::SimpleAtod(text, &value) && IsAmount(value) && (value > 0 || may_be_zero)) return value;
  return absl::InvalidArgumentError(absl::StrCat(
      Quoted(text), " is not ", may_be_zero ? "0 or " : "", "a number ", AmountRange()));
}

absl::StatusOr<std::vector<int>> ParseGpuList(std::string_view text) {
  constexpr int kHighest = 10'000;
  std::vector<int> numbers;
  for (const std::string_view item : absl::StrSplit(text, ',')) {
    const size_t dash = item.find('-', 1);
    GRADKV_ASSIGN_OR_RETURN(const int first, ParseInteger(item.substr(0, dash), 0, kHighest));
    const std::string_view end = dash == std::string_view::npos ? item : item.substr(dash + 1);
    GRADKV_ASSIGN_OR_RETURN(const int last, ParseInteger(end, first, kHighest));
    for (int number = first; number <= last; ++number) numbers.push_back(number);
    if (numbers.size() > kMaxGpus) {
      return absl::InvalidArgumentError(absl::StrCat("the limit is ", kMaxGpus, " GPUs"));
    }
  }
  return numbers;
}

}  // namespace gradkv::cli
