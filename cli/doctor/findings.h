#ifndef GRADKV_CLI_DOCTOR_FINDINGS_H_
#define GRADKV_CLI_DOCTOR_FINDINGS_H_

#include <cstdint>
#include <string>
#include <vector>

namespace gradkv::cli {

struct Finding {
  // A problem keeps jobs from running as they were set up. A warning may slow them, or stands for
  // something that could not be checked.
  enum class Level : uint8_t { kOk, kWarning, kProblem };

  Level level;
  std::string check;  // One word, such as "bandwidth".
  std::string text;
  std::string advice;  // What to change. Empty only if the level is kOk.
};

using Findings = std::vector<Finding>;

int Count(const Findings& findings, Finding::Level level);

std::string FindingsAsText(const Findings& findings);
std::string FindingsAsJson(const Findings& findings);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_DOCTOR_FINDINGS_H_
