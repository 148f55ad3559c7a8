#include "cli/settings/spelling.h"

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace gradkv::cli {
namespace {

constexpr size_t kLongestWord = 64;

std::string Folded(std::string_view word) {
  word.remove_prefix(std::min(word.find_first_not_of('-'), word.size()));
  return absl::StrReplaceAll(absl::AsciiStrToLower(word.substr(0, kLongestWord)), {{"_", "-"}});
}

// The optimal string alignment distance.
size_t Slips(std::string_view a, std::string_view b) {
  std::vector cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      size_t& best = cost[i][j] = std::max(i, j);
      if (i == 0 || j == 0) continue;
      best = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                       cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        best = std::min(best, cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost.back().back();
}

// `fits` takes the two folded words and the slips between them.
std::optional<std::string> Closest(std::string_view word, const Names& names, const auto& fits) {
  const std::string typed = Folded(word);
  std::set<std::pair<size_t, std::string>> found;
  for (const std::string& name : names) {
    const std::string meant = Folded(name);
    const size_t slips = Slips(typed, meant);
    if (fits(typed, meant, slips)) found.emplace(slips, name);
  }
  return found.empty() ? std::nullopt : std::optional(found.begin()->second);
}

}  // namespace

std::optional<std::string> NearMiss(std::string_view word, const Names& names) {
  return Closest(word, names, [](std::string_view, std::string_view meant, size_t slips) {
    return slips <= (meant.size() >= 8 ? 2 : 1);
  });
}

std::string Suggestion(std::string_view word, const Names& names) {
  const std::optional<std::string> name =
      Closest(word, names, [](std::string_view typed, std::string_view meant, size_t slips) {
        return 3 * slips <= meant.size() + 1 ||
               (typed.size() >= 3 && absl::StrContains(meant, typed));
      });
  return name ? absl::StrCat("; did you mean ", *name, "?") : "";
}

}  // namespace gradkv::cli
