#include "server/api/allowance.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <vector>

namespace gradkv {
namespace {

using ::testing::HasSubstr;
using ::testing::UnorderedElementsAre;

constexpr size_t kMemory = size_t{2} << 30;

class AllowanceTest : public ::testing::Test {
 protected:
  Allowance Make(Access access) { return {access, kMemory, kMemory, read_only_}; }

  MemoryBudget read_only_{kMemory / 4, "here"};
};

absl::Status Ask(const Allowance& allowance, Verb verb) {
  Call call;
  call.verb = verb;
  return allowance.Admit(call).status();
}

TEST_F(AllowanceTest, RefusesACallTooManyUntilOneIsAnswered) {
  Allowance allowance = Make(Access::kFull);
  while (allowance.unanswered() < 1'048'575) allowance.OnBegun(0);
  EXPECT_TRUE(Ask(allowance, Verb::kBarrier).ok());

  allowance.OnBegun(0);
  const absl::Status refusal = Ask(allowance, Verb::kBarrier);
  EXPECT_TRUE(absl::IsResourceExhausted(refusal));
  EXPECT_THAT(refusal.message(), HasSubstr("may have 1048576 calls"));
  EXPECT_TRUE(Ask(allowance, Verb::kClose).ok());

  allowance.OnAnswered(0);
  EXPECT_TRUE(Ask(allowance, Verb::kBarrier).ok());
}

TEST_F(AllowanceTest, RefusesACallWhileTheUnansweredOnesFillTheMemory) {
  Allowance allowance = Make(Access::kFull);
  allowance.OnBegun(kMemory - 1);
  EXPECT_TRUE(Ask(allowance, Verb::kBarrier).ok());

  allowance.OnBegun(1);
  EXPECT_THAT(Ask(allowance, Verb::kBarrier).message(), HasSubstr("2 unanswered calls with 2048"));

  allowance.OnAnswered(1);
  EXPECT_TRUE(Ask(allowance, Verb::kBarrier).ok());
}

TEST_F(AllowanceTest, DeniesTheReadOnlyTokenEveryVerbThatDoesNotRead) {
  const Allowance allowance = Make(Access::kRead);
  std::vector<Verb> not_denied;
  for (int number = 0; number <= static_cast<int>(Verb::kClose); ++number) {
    const auto verb = static_cast<Verb>(number);
    if (!absl::IsPermissionDenied(Ask(allowance, verb))) not_denied.push_back(verb);
  }
  EXPECT_THAT(not_denied, UnorderedElementsAre(Verb::kPull, Verb::kPullRows, Verb::kExportRows,
                                               Verb::kListKeys, Verb::kSnapshot, Verb::kClose));
}

}  // namespace
}  // namespace gradkv
