// A clean run counts only if the sanitizer would have spoken up.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

namespace {

using ::testing::HasSubstr;

struct Outcome {
  int status = 0;
  std::string output;
};

// As a test does that ignores what becomes of its daemon.
Outcome RunUnheeded(const std::string& fault) {
  const std::string command =
      "tools/sanitizers/fail_on_findings.sh sh -c 'tools/sanitizers/faults " + fault +
      " 2>/dev/null; true' 2>&1";
  std::FILE* const pipe = popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor)
  Outcome outcome;
  for (int c = 0; (c = std::fgetc(pipe)) != EOF;) outcome.output += static_cast<char>(c);
  outcome.status = pclose(pipe);
  return outcome;
}

TEST(CanaryTest, AFaultInAChildProcessFailsItsTest) {
  const std::map<std::string, std::map<std::string, std::string>> findings = {
      {"address",
       {{"overrun", "heap-buffer-overflow"},
        {"overflow", "UndefinedBehaviorSanitizer"},
        {"leak", "detected memory leaks"}}},
      {"thread", {{"race", "data race"}}}};
  const char* const sanitizer = std::getenv("GRADKV_SANITIZER");
  ASSERT_NE(sanitizer, nullptr) << "this test is for ./dev asan and ./dev tsan";
  for (const auto& [fault, words] : findings.at(sanitizer)) {
    const Outcome outcome = RunUnheeded(fault);
    EXPECT_NE(outcome.status, 0) << fault;
    EXPECT_THAT(outcome.output, HasSubstr(words));
  }
}

TEST(CanaryTest, SoundUseOfAbseilsLocksIsNoFinding) {
  const Outcome outcome = RunUnheeded("none");
  EXPECT_EQ(outcome.status, 0) << outcome.output;
}

}  // namespace
