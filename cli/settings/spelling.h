#ifndef GRADKV_CLI_SETTINGS_SPELLING_H_
#define GRADKV_CLI_SETTINGS_SPELLING_H_

// Which name a user meant. Case does not count, and neither does _ for -.

#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace gradkv::cli {

using Names = std::set<std::string>;

// The closest name that is a slip away: one wrong, missing, extra or swapped letter, or two in a
// name of eight or more.
std::optional<std::string> NearMiss(std::string_view word, const Names& names);

// "; did you mean NAME?" or nothing. For a word that is known to be wrong, so it guesses more
// freely than NearMiss.
std::string Suggestion(std::string_view word, const Names& names);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_SETTINGS_SPELLING_H_
