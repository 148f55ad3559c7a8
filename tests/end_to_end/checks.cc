#include "tests/end_to_end/checks.h"

#include "absl/strings/match.h"
#include "absl/time/clock.h"

namespace gradkv {

testing::AssertionResult Fails(const absl::Status& status, absl::StatusCode code,
                               const std::vector<std::string>& words) {
  if (status.code() != code) return testing::AssertionFailure() << status << " is not " << code;
  for (const std::string& word : words) {
    if (!absl::StrContains(status.message(), word)) {
      return testing::AssertionFailure() << status << " does not mention " << word;
    }
  }
  return testing::AssertionSuccess() << status;
}

bool Eventually(const std::function<bool()>& condition) {
  const absl::Time deadline = absl::Now() + absl::Seconds(30);
  while (!condition()) {
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(5));
  }
  return true;
}

}  // namespace gradkv
