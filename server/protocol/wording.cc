#include "server/protocol/wording.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace gradkv {

std::string Quote(std::string_view name) {
  return absl::StrCat("\"", absl::Utf8SafeCHexEscape(name), "\"");
}

std::string ListRanks(std::span<const Rank> ranks) {
  std::string text = absl::StrJoin(ranks.first(std::min(ranks.size(), kRanksListed)), ", ");
  if (ranks.size() > kRanksListed) {
    absl::StrAppend(&text, " and ", ranks.size() - kRanksListed, " more");
  }
  return text;
}

std::string InSeconds(absl::Duration duration) {
  return absl::StrCat(std::round(absl::ToDoubleSeconds(duration) * 100) / 100, " s");
}

}  // namespace gradkv
