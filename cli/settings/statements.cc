#include "cli/settings/statements.h"

#include <cstddef>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "proto/read_file.h"
#include "tensor/status_macros.h"

namespace gradkv::cli {
namespace {

constexpr size_t kLongestFile = size_t{1} << 20;

absl::StatusOr<std::string> ReadText(const std::string& path) {
  GRADKV_ASSIGN_OR_RETURN(const std::string text, ReadAtMost(kLongestFile + 1, path, path));
  if (text.size() > kLongestFile) {
    return absl::InvalidArgumentError(absl::StrCat(path, " has over ", kLongestFile >> 20, " MiB"));
  }
  return absl::StrReplaceAll(absl::StripPrefix(text, "\xEF\xBB\xBF"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

// Adds a line to a statement, and counts the brackets that it leaves open.
absl::Status AddLine(std::string_view line, std::string& statement, int& brackets) {
  char quote = '\0';
  for (size_t i = 0; i < line.size() && (quote != '\0' || line[i] != '#'); ++i) {
    const char c = line[i];
    if (quote != '\0') {
      if (c == quote) quote = '\0';
      if (c == '\\' && quote == '"' && i + 1 < line.size()) statement += line[i++];
    } else if (c == '"' || c == '\'') {
      quote = c;
    } else if (c == '[' || c == ']') {
      brackets += c == '[' ? 1 : -1;
    } else if (!absl::ascii_isprint(c) && c != '\t') {
      return absl::InvalidArgumentError(
          "only ASCII may stand outside quotes; use plain quotes and spaces, and save the file "
          "as UTF-8");
    }
    statement += line[i];
  }
  return quote == '\0' ? absl::OkStatus() : absl::InvalidArgumentError("a quote is not closed");
}

// Also takes the underscores out of a number such as 1_000.
absl::StatusOr<std::string> Tidy(std::string_view statement) {
  if (statement.size() > 2 && statement.starts_with('[') && statement.ends_with(']')) {
    return std::string(statement);
  }
  const std::pair<std::string_view, std::string_view> sides =
      absl::StrSplit(statement, absl::MaxSplits('=', 1));
  const std::string_view key = absl::StripAsciiWhitespace(sides.first);
  const std::string_view value = absl::StripAsciiWhitespace(sides.second);
  if (key.empty() || value.empty() || value.starts_with('=')) {
    return absl::InvalidArgumentError("it is neither KEY = VALUE nor [SUBCOMMAND]");
  }
  const bool number = value.find_first_not_of("0123456789._") == std::string_view::npos;
  return absl::StrCat(key, " = ", number ? absl::StrReplaceAll(value, {{"_", ""}}) : value);
}

}  // namespace

absl::StatusOr<std::vector<Statement>> ReadStatements(const std::string& path) {
  GRADKV_ASSIGN_OR_RETURN(const std::string text, ReadText(path));
  const auto at = [&path](int line, std::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat(path, ", line ", line, ": ", why));
  };
  std::vector<Statement> statements;
  Statement open;
  int brackets = 0;
  int number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    if (brackets <= 0) open = {.line = number};
    if (const absl::Status status = AddLine(line, open.text, brackets); !status.ok()) {
      return at(number, status.message());
    }
    if (brackets < 0) return at(number, "a ] has no [");
    const std::string_view whole = absl::StripAsciiWhitespace(open.text);
    if (brackets > 0 || whole.empty()) continue;
    absl::StatusOr<std::string> tidy = Tidy(whole);
    if (!tidy.ok()) return at(open.line, tidy.status().message());
    statements.push_back({open.line, *std::move(tidy)});
  }
  if (brackets > 0) return at(open.line, "a [ is not closed");
  return statements;
}

}  // namespace gradkv::cli
