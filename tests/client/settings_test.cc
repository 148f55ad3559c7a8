#include "client/settings.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <initializer_list>
#include <string>
#include <utility>

namespace gradkv::client {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

using Variables = std::initializer_list<std::pair<const char*, std::string>>;

absl::StatusOr<Settings> Resolve(Variables variables, const ConnectOptions& options = {}) {
  for (const char* name :
       {"GRADKV_ADDRESS", "GRADKV_JOB", "GRADKV_TOKEN_FILE", "GRADKV_CONNECT_TIMEOUT", "RANK",
        "WORLD_SIZE", "LOCAL_RANK", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID",
        "CUDA_VISIBLE_DEVICES"}) {
    unsetenv(name);
  }
  for (const auto& [name, value] : variables) setenv(name, value.c_str(), 1);
  return Settings::Resolve(options);
}

std::string Refusal(Variables variables, const ConnectOptions& options = {}) {
  const absl::Status status = Resolve(variables, options).status();
  EXPECT_TRUE(absl::IsInvalidArgument(status)) << status;
  return std::string(status.message());
}

TEST(Settings, DefaultToTheOnlyWorkerOfTheLocalDaemon) {
  const Settings settings = Resolve({}).value();
  EXPECT_EQ(settings.address.path, DefaultSocketPath());
  EXPECT_EQ(settings.job, "default");
  EXPECT_EQ(settings.rank, 0);
  EXPECT_EQ(settings.world_size, 1);
  EXPECT_EQ(settings.local_rank, std::nullopt);
  EXPECT_EQ(settings.timeout, absl::Seconds(60));
}

TEST(Settings, ComeFromTheEnvironment) {
  const Settings settings = Resolve({{"GRADKV_ADDRESS", "127.0.0.1:7"},
                                     {"GRADKV_JOB", "run"},
                                     {"GRADKV_CONNECT_TIMEOUT", "1.5"},
                                     {"RANK", " 5\r"},
                                     {"WORLD_SIZE", "8"},
                                     {"LOCAL_RANK", "1"}})
                                .value();
  EXPECT_EQ(settings.address.ToString(), "127.0.0.1:7");
  EXPECT_EQ(settings.job, "run");
  EXPECT_EQ(settings.timeout, absl::Milliseconds(1500));
  EXPECT_EQ(settings.rank, 5);
  EXPECT_EQ(settings.world_size, 8);
  EXPECT_EQ(settings.local_rank, 1);
}

TEST(Settings, PreferOptionsThenPlainVariablesThenSlurms) {
  const Settings settings = Resolve({{"RANK", "not looked at"},
                                     {"WORLD_SIZE", "8"},
                                     {"SLURM_NTASKS", "2"},
                                     {"LOCAL_RANK", ""},
                                     {"SLURM_LOCALID", "1"},
                                     {"GRADKV_JOB", "theirs"}},
                                    {.job = "mine", .rank = 3})
                                .value();
  EXPECT_EQ(settings.rank, 3);
  EXPECT_EQ(settings.world_size, 8);
  EXPECT_EQ(settings.local_rank, 1);
  EXPECT_EQ(settings.job, "mine");
}

TEST(Settings, TakeTheLocalRankThroughAMaskOfNumbers) {
  const auto gpu = [](const char* mask, const char* local_rank,
                      const ConnectOptions& options = {}) {
    return Resolve({{"CUDA_VISIBLE_DEVICES", mask}, {"LOCAL_RANK", local_rank}}, options)
        .value()
        .local_rank;
  };
  EXPECT_EQ(gpu("0,5", "1"), 5);
  EXPECT_EQ(gpu("6, 4,", "3"), 4);
  EXPECT_EQ(gpu("6,4", ""), 6);
  EXPECT_EQ(gpu("7", "2"), 7);
  EXPECT_EQ(gpu("0,5", "0", {.local_rank = 1}), 1);
  for (const char* mask : {"", "-1", "GPU-5a,GPU-2b", "0,GPU-2b"}) {
    EXPECT_EQ(gpu(mask, "1"), 1) << mask;
    EXPECT_EQ(gpu(mask, ""), std::nullopt) << mask;
  }
}

TEST(Settings, GiveAReaderNoRank) {
  const Settings settings = Resolve({{"RANK", "1"}, {"WORLD_SIZE", "2"}}, {.reader = true}).value();
  EXPECT_EQ(settings.rank, std::nullopt);
  EXPECT_EQ(settings.world_size, 0);
  EXPECT_THAT(Refusal({}, {.rank = 0, .reader = true}), HasSubstr("a reader has no rank"));
}

TEST(Settings, OfAnElasticJobTakeOnlyTheLocalRank) {
  const Settings settings =
      Resolve({{"GRADKV_JOB", "run"}, {"RANK", "9"}, {"WORLD_SIZE", "abc"}, {"LOCAL_RANK", "1"}},
              {.elastic = true, .min_workers = 3, .checkpoint = "here", .every = 5})
          .value();
  EXPECT_TRUE(settings.elastic);
  EXPECT_EQ(settings.local_rank, 1);
  EXPECT_EQ(settings.min_workers, 3);
  EXPECT_EQ(settings.checkpoint, "here");
  EXPECT_EQ(settings.every, 5);
}

TEST(Settings, RefuseElasticOptionsThatWouldHaveNoEffect) {
  const auto refusal = [](const ConnectOptions& options) {
    return Refusal({{"GRADKV_JOB", "run"}}, options);
  };
  EXPECT_THAT(Refusal({}, {.elastic = true}), HasSubstr("must be named"));
  EXPECT_THAT(refusal({.min_workers = 2}), HasSubstr("need `elastic`"));
  EXPECT_THAT(refusal({.checkpoint = "here"}), HasSubstr("need `elastic`"));
  EXPECT_THAT(refusal({.reader = true, .elastic = true}), HasSubstr("reader"));
  EXPECT_THAT(refusal({.keep = true, .elastic = true}), HasSubstr("cannot be kept"));
  EXPECT_THAT(refusal({.elastic = true, .min_workers = 0}), HasSubstr("min_workers is \"0\""));
  EXPECT_THAT(refusal({.elastic = true, .every = 5}), HasSubstr("every needs checkpoint"));
  EXPECT_THAT(refusal({.elastic = true, .checkpoint = "here", .every = 0}),
              HasSubstr("every is \"0\""));
  EXPECT_THAT(refusal({.elastic = true, .checkpoint = "\xff"}), HasSubstr("UTF-8"));
}

TEST(Settings, NameTheSourceOfABadRank) {
  EXPECT_THAT(Refusal({{"RANK", "abc"}, {"WORLD_SIZE", "2"}}), HasSubstr("RANK is \"abc\""));
  EXPECT_THAT(Refusal({{"SLURM_PROCID", "-1"}}), HasSubstr("SLURM_PROCID is \"-1\""));
  EXPECT_THAT(Refusal({{"WORLD_SIZE", "99999999999"}}), HasSubstr("WORLD_SIZE is"));
  EXPECT_THAT(Refusal({}, {.rank = 0, .world_size = 0}), HasSubstr("world_size is \"0\""));
  EXPECT_THAT(Refusal({{"RANK", "1"}}), HasSubstr("RANK=1 needs a world size"));
  EXPECT_THAT(Refusal({{"WORLD_SIZE", "2"}}), HasSubstr("WORLD_SIZE=2 needs a rank"));
  EXPECT_THAT(Refusal({{"WORLD_SIZE", "4"}}, {.rank = 4}),
              AllOf(HasSubstr("rank=4"), HasSubstr("WORLD_SIZE=4")));
}

TEST(Settings, NeedATimeoutAboveZero) {
  for (const char* text : {"0", "-3", "nan", "soon"}) {
    EXPECT_THAT(Refusal({{"GRADKV_CONNECT_TIMEOUT", text}}), HasSubstr("GRADKV_CONNECT_TIMEOUT"));
  }
  EXPECT_THAT(Refusal({}, {.timeout = absl::ZeroDuration()}), HasSubstr("above 0"));
  EXPECT_EQ(Resolve({{"GRADKV_CONNECT_TIMEOUT", "inf"}})->timeout, absl::InfiniteDuration());
}

TEST(Settings, RefuseABadJobNameOrAddress) {
  EXPECT_THAT(Refusal({{"GRADKV_JOB", "caf\xE9"}}), AllOf(HasSubstr("UTF-8"), HasSubstr("\\xe9")));
  EXPECT_THAT(Refusal({}, {.job = std::string(1025, 'j')}), HasSubstr("1024"));
  EXPECT_THAT(Refusal({{"GRADKV_ADDRESS", "nowhere"}}), HasSubstr("\"nowhere\""));
}

TEST(Settings, ReadTheTokenOnlyForTcp) {
  const std::string file = testing::TempDir() + "/token";
  std::ofstream(file) << "secret\r\n";
  EXPECT_EQ(Resolve({{"GRADKV_TOKEN_FILE", file}}, {.address = "127.0.0.1:7"})->credentials.token,
            "secret");
  EXPECT_EQ(Resolve({{"GRADKV_TOKEN_FILE", file}}, {.address = "unix:s"})->credentials.token, "");
  EXPECT_THAT(Resolve({}, {.address = "127.0.0.1:7", .token_file = file + "s"}).status().message(),
              HasSubstr(file + "s"));
}

}  // namespace
}  // namespace gradkv::client
