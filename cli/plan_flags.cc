#include "cli/plan_flags.h"

#include <array>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "cli/text.h"
#include "tensor/status_macros.h"
#include "topology/read/text.h"

namespace gradkv::cli {
namespace {

template <bool kMayBeZero>
absl::StatusOr<double> ParseSpeed(std::string_view text) {
  double value = 0;
  if (absl::SimpleAtod(text, &value) && IsAmount(value) && (value > 0 || kMayBeZero)) return value;
  return absl::InvalidArgumentError(absl::StrCat(
      Quoted(text), " is not ", kMayBeZero ? "0 or " : "", "a number ", AmountRange()));
}

absl::StatusOr<int> ParseLinks(std::string_view text) {
  constexpr int kMostLinks = 1000;
  return ParseInteger(text, 0, kMostLinks);
}

absl::StatusOr<PeerAccess> ParsePeerAccess(std::string_view text) {
  if (text == "all") return PeerAccess::kAll;
  if (text == "cpu") return PeerAccess::kUnderOneCpu;
  if (text == "none") return PeerAccess::kNone;
  return absl::InvalidArgumentError(absl::StrCat(Quoted(text), " is not all, cpu or none"));
}

template <auto kField, auto kParse>
absl::StatusOr<Overrides> Add(std::string_view text, Overrides others) {
  GRADKV_ASSIGN_OR_RETURN(others.*kField, kParse(text));
  return others;
}

constexpr std::array<OverrideFlag, 5> kOverrideFlags = {{
    {"--nvlink-gbs", "X", "GB/s of one NVLink, in one direction",
     Add<&Overrides::nvlink_gbs, ParseSpeed<false>>},
    {"--pcie-gbs", "X", "GB/s of every PCIe link, in one direction; 0 plans on NVLink alone",
     Add<&Overrides::pcie_gbs, ParseSpeed<true>>},
    {"--socket-gbs", "X", "GB/s from a CPU to the others, in one direction",
     Add<&Overrides::socket_gbs, ParseSpeed<false>>},
    {"--switch-links", "N", "NVLinks from each GPU to one switch; 0 says that there is no switch",
     Add<&Overrides::switch_links, ParseLinks>},
    {"--peer-access", "WORD", "Which GPUs are peers over PCIe: all, cpu (those under one) or none",
     Add<&Overrides::peer_access, ParsePeerAccess>},
}};

}  // namespace

std::span<const OverrideFlag> OverrideFlags() { return kOverrideFlags; }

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
