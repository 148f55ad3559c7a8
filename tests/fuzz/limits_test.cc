// Limits of requests and checkpoints that random inputs seldom hit exactly.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <string>

#include "server/api/translate.h"
#include "server/checkpoint/manifest.h"

namespace gradkv {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

std::string ProblemWith(const v1::Request& request) {
  Call call{.rank = Rank{0}};
  const absl::Status status = TranslateCall(request, call);
  return status.ok() ? "" : call.Describe() + ": " + status.ToString();
}

TEST(TranslateTest, ASnapshotCannotMultiplyAKey) {
  v1::Request request;
  for (int i = 0; i < 8; ++i) request.mutable_snapshot()->add_keys("w");
  EXPECT_EQ(ProblemWith(request), "");
  request.mutable_snapshot()->add_keys("w");
  EXPECT_EQ(ProblemWith(request), "snapshot: INVALID_ARGUMENT: \"w\" is listed more than 8 times");
}

TEST(TranslateTest, ASnapshotsKeysHaveTheLimitOfAllNames) {
  v1::Request request;
  request.mutable_snapshot()->add_keys(std::string(1024, 'n'));
  EXPECT_EQ(ProblemWith(request), "");
  request.mutable_snapshot()->add_keys(std::string(1025, 'n'));
  EXPECT_THAT(ProblemWith(request), HasSubstr("1025 bytes; the limit is 1024"));
}

TEST(TranslateTest, AFolderThatIsTooLongIsNotRepeatedInTheError) {
  v1::Request save;
  v1::Request load;
  save.mutable_save()->set_folder(std::string(4096, 'n'));
  EXPECT_EQ(ProblemWith(save), "");
  save.mutable_save()->mutable_folder()->push_back('n');
  load.mutable_load()->set_folder(save.save().folder());
  for (const v1::Request& request : {save, load}) {
    EXPECT_THAT(ProblemWith(request), HasSubstr("longer than 4096 bytes"));
    EXPECT_LT(ProblemWith(request).size(), 200);
  }
}

absl::Status PrintAndParse(uint64_t round, uint64_t updates, int64_t steps) {
  v1::checkpoint::Manifest manifest;
  v1::checkpoint::Key& key = *manifest.add_keys();
  key.set_round(round);
  key.set_steps(updates);
  (*manifest.mutable_steps())["train"] = steps;
  const Folder folder = Folder::Open(".", ".", Folder::IfMissing::kFail).value();
  return ParseManifest(folder, PrintManifest(manifest).value()).status();
}

TEST(ManifestTest, ACountThatWouldWrapAroundIsDamage) {
  constexpr int64_t kMost = int64_t{1} << 62;
  EXPECT_EQ(PrintAndParse(kMost, kMost, kMost), absl::OkStatus());
  for (const absl::Status& status :
       {PrintAndParse(UINT64_MAX, 0, 0), PrintAndParse(0, UINT64_MAX, 0), PrintAndParse(0, 0, -1),
        PrintAndParse(0, 0, INT64_MAX)}) {
    EXPECT_THAT(status.ToString(), AllOf(HasSubstr("DATA_LOSS"), HasSubstr("out of range")));
  }
}

}  // namespace
}  // namespace gradkv
