#include "topology/read/smi_line.h"

#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "topology/read/text.h"

namespace gradkv {
namespace {

constexpr std::string_view kDigits = "0123456789";

constexpr std::array<std::pair<std::string_view, Distance>, 6> kDistances = {{
    {"PIX", Distance::kOneSwitch},
    {"PXB", Distance::kSwitches},
    {"PHB", Distance::kCpu},
    {"NODE", Distance::kCpu},
    {"SYS", Distance::kSockets},
    {"SOC", Distance::kSockets},  // What older drivers print for SYS.
}};

// Drops colour codes, whose escape character a paste may have lost, and notes such as "(V100)".
std::string WithoutDecoration(std::string_view text) {
  std::string plain;
  bool in_note = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '[') {
      const size_t end = text.find_first_not_of("0123456789;", i + 1);
      if (end < text.size() && text[end] == 'm') i = end;
      plain += ' ';
      continue;
    }
    in_note |= text[i] == '(';
    const bool kept =
        !in_note && (absl::ascii_isalnum(text[i]) || absl::StrContains("-_/.", text[i]));
    plain += kept ? absl::ascii_toupper(text[i]) : ' ';
    in_note &= text[i] != ')';
  }
  return plain;
}

std::optional<int> ParseLabel(std::string_view word) {
  int number = 0;
  if (!absl::ConsumePrefix(&word, "GPU")) return std::nullopt;
  // A header that lost its tabs runs on into the next name, as in "GPU7mlx5_0".
  if (!absl::SimpleAtoi(word.substr(0, word.find_first_not_of(kDigits)), &number))
    return std::nullopt;
  return number;
}

}  // namespace

std::optional<SmiCell> SmiCell::Parse(std::string_view word) {
  if (word == "X") return SmiCell{.self = true};
  for (const auto& [name, distance] : kDistances) {
    if (word == name) return SmiCell{.distance = distance};
  }
  int links = 0;
  if (absl::ConsumePrefix(&word, "NV") && absl::SimpleAtoi(word, &links) && links > 0 &&
      IsAmount(links)) {
    return SmiCell{.nvlinks = links};
  }
  return std::nullopt;
}

SmiLine SmiLine::Parse(std::string_view text) {
  const std::string plain =
      absl::StrReplaceAll(WithoutDecoration(text), {{"GPU ", " GPU"}, {"GPU", " GPU"}});
  SmiLine line{.mentions_affinity = absl::StrContains(plain, "CPU AFFINITY")};
  std::vector<std::string> rest;
  bool has_entries = false;
  for (const std::string_view word : absl::StrSplit(plain, ' ', absl::SkipEmpty())) {
    if (const std::optional<int> label = ParseLabel(word); label && !has_entries) {
      line.labels.push_back(*label);
      rest.clear();
    } else if (!line.labels.empty()) {
      rest.emplace_back(word);
      // "NUMA node" in a header is no entry.
      has_entries |= rest.size() <= 2 && rest.front() != "NUMA" && SmiCell::Parse(word);
    }
  }
  if (has_entries) line.words = std::move(rest);
  return line;
}

}  // namespace gradkv
