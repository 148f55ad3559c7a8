// A quick run of each fuzzer, always on the same inputs. A fuzzer ends the process if one breaks a
// rule, so what is left to check here is that they reach far enough to matter.

#include <gtest/gtest.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <string>

#include "absl/strings/str_join.h"
#include "tensor/buffer.h"
#include "tests/fuzz/fuzzers.h"

namespace gradkv::fuzz {
namespace {

Tally RunQuickly(const std::string& name, Fuzzer (*make)(), uint64_t inputs) {
  spdlog::set_level(spdlog::level::off);
  Tally tally = Campaign{.name = name, .inputs = inputs}.Run(make());
  testing::Test::RecordProperty("tally", absl::StrJoin(tally, ", ", absl::PairFormatter(" ")));
  return tally;
}

TEST(FuzzTest, Topologies) {
  Tally tally = RunQuickly("topology", [] { return TopologyFuzzer(); }, 5000);
  EXPECT_GT(tally["accepted"], 1000);
  EXPECT_GT(tally["planned"], 250);
  EXPECT_GT(tally["refused"], 1000);
}

TEST(FuzzTest, Manifests) {
  Tally tally = RunQuickly("manifest", ManifestFuzzer, 1000);
  EXPECT_GT(tally["accepted"], 5);
  EXPECT_GT(tally["refused"], 250);
}

TEST(FuzzTest, Safetensors) {
  Tally tally = RunQuickly("safetensors", SafetensorsFuzzer, 2000);
  EXPECT_GT(tally["accepted"], 200);
  EXPECT_GT(tally["refused"], 200);
}

TEST(FuzzTest, Loads) {
  Tally tally = RunQuickly("load", LoadFuzzer, 100);
  EXPECT_GT(tally["accepted"], 20);
  EXPECT_GT(tally["refusals that changed nothing"], 20);
}

TEST(FuzzTest, Requests) {
  Tally tally = RunQuickly("requests", RequestFuzzer, 200);
  EXPECT_GT(tally["accepted"], 80);
  EXPECT_GT(tally["refusals that changed nothing"], 80);
}

// The input with the seed 7 is the one that goes wrong.
void RunUntil(void (*fault)()) {
  Campaign{.name = "planted", .inputs = 10}.Run([fault](Trial& trial) {
    if (trial.seed() == 7) fault();
  });
}

TEST(CampaignDeathTest, SaysHowToReplayWhatWentWrong) {
  const std::string replay = ".*Replay it: ./dev fuzz planted --seed 7 --inputs 1";
  EXPECT_DEATH(RunUntil([] { Require(false, "a rule"); }), "a rule" + replay);
  EXPECT_DEATH(RunUntil([] { raise(SIGSEGV), raise(SIGKILL); }), "fails" + replay);
  EXPECT_DEATH(RunUntil([] { Buffer::Allocate(kMemoryLimit + 1); }), "memory limit" + replay);
}

TEST(CampaignDeathTest, EndsAnInputThatHangs) {
  const Campaign campaign{.name = "planted", .patience = absl::Seconds(1)};
  EXPECT_DEATH(campaign.Run([](Trial&) { pause(); }), "hangs");
}

}  // namespace
}  // namespace gradkv::fuzz
