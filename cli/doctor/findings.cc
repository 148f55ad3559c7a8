#include "cli/doctor/findings.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/text.h"

namespace gradkv::cli {
namespace {

std::string_view LevelName(Finding::Level level) {
  if (level == Finding::Level::kOk) return "ok";
  return level == Finding::Level::kWarning ? "warning" : "problem";
}

std::string Tally(const Findings& findings, Finding::Level level) {
  const int count = Count(findings, level);
  return absl::StrCat(count, " ", LevelName(level), count == 1 ? "" : "s");
}

}  // namespace

int Count(const Findings& findings, Finding::Level level) {
  return static_cast<int>(std::ranges::count(findings, level, &Finding::level));
}

std::string FindingsAsText(const Findings& findings) {
  std::string text;
  for (const Finding& finding : findings) {
    absl::StrAppendFormat(&text, "%-9s%-13s%s\n", LevelName(finding.level), finding.check,
                          Printable(finding.text));
    if (finding.advice.empty()) continue;
    absl::StrAppendFormat(&text, "%22s%s\n", "-> ", Printable(finding.advice));
  }
  return absl::StrCat(text, "\n", Tally(findings, Finding::Level::kProblem), ", ",
                      Tally(findings, Finding::Level::kWarning), "\n");
}

std::string FindingsAsJson(const Findings& findings) {
  const auto object = [](std::string* out, const Finding& finding) {
    absl::StrAppendFormat(out, R"(  {"level": "%s", "check": "%s", "text": %s, "advice": %s})",
                          LevelName(finding.level), finding.check, AsJsonString(finding.text),
                          AsJsonString(finding.advice));
  };
  return absl::StrFormat("{\"problems\": %d, \"warnings\": %d, \"findings\": [\n%s\n]}\n",
                         Count(findings, Finding::Level::kProblem),
                         Count(findings, Finding::Level::kWarning),
                         absl::StrJoin(findings, ",\n", object));
}

}  // namespace gradkv::cli
