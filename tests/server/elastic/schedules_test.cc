// Elastic training under seeded schedules of faults. To follow one event by event, or to run
// others:
//
//   GRADKV_SEEDS=1234 GRADKV_TRACE=1 elastic_test --gtest_filter='*KeepEveryPromise*'
//   GRADKV_SEEDS=0-100000 elastic_test --gtest_filter='*KeepEveryPromise*'

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "tests/server/elastic/schedule.h"

namespace gradkv::sim {
namespace {

using ::testing::ContainsRegex;

constexpr uint64_t kSchedules = 2000;

class Schedules : public ::testing::Test {
 protected:
  static std::string MakeFolder() {
    std::string path = ::testing::TempDir() + "/elastic-XXXXXX";
    return mkdtemp(path.data());
  }

  ~Schedules() override { std::filesystem::remove_all(folder_); }

  using Bug =
      std::function<void(Cluster&, const peer::JobRecord& stored, peer::JobRecord& written)>;

  // What the first schedule to notice says, with the record's store broken in this way.
  std::string FirstViolation(const Bug& bug) const {
    for (uint64_t seed = 0; seed < kSchedules; ++seed) {
      Schedule schedule(seed, folder_);
      schedule.cluster().store().Tamper(std::bind_front(bug, std::ref(schedule.cluster())));
      if (std::string violation = schedule.Run(); !violation.empty()) {
        std::cout << "caught by seed " << seed << ": " << violation << "\n";
        return violation;
      }
    }
    return "";
  }

  const std::string folder_ = MakeFolder();
};

// Both ends are included.
std::pair<uint64_t, uint64_t> ParseSeeds(const std::string& text) {
  const std::vector<std::string> ends = absl::StrSplit(text, '-');
  std::pair<uint64_t, uint64_t> seeds;
  CHECK(absl::SimpleAtoi(ends.front(), &seeds.first) &&
        absl::SimpleAtoi(ends.back(), &seeds.second))
      << "GRADKV_SEEDS must be SEED or FIRST-LAST, but is " << text;
  return seeds;
}

TEST_F(Schedules, KeepEveryPromise) {
  const char* chosen = std::getenv("GRADKV_SEEDS");
  const auto [first, last] = chosen ? ParseSeeds(chosen) : std::pair(uint64_t{0}, kSchedules - 1);
  Tally reached;
  for (uint64_t seed = first; seed <= last; ++seed) {
    Schedule schedule(seed, folder_, std::getenv("GRADKV_TRACE") != nullptr);
    if (const std::string violation = schedule.Run(); !violation.empty()) {
      ADD_FAILURE() << "seed " << seed << ": " << violation;
    }
    for (const auto& [what, times] : schedule.reached()) ++reached[what];
  }
  for (const auto& [what, schedules] : reached) {
    std::cout << absl::StrFormat("in %6d schedules %s\n", schedules, what);
  }
  if (chosen != nullptr) return;
  for (const char* what :
       {"a view change committed a step", "a view change undid a step that was ready",
        "a view ended in its handover", "a live daemon was evicted",
        "an evicted daemon came back as new", "a daemon joined", "a daemon drained",
        "a message came before its view", "a message came after its view",
        "a swap was applied after it was given up", "a step was abandoned",
        "a stalled worker was dismissed", "a worker had to redo a step",
        "a worker got the state of another", "an asynchronous push was sent again",
        "backups were compared at rest", "a run lost its data", "a checkpoint was restored",
        "a step had a hub"}) {
    EXPECT_GT(reached[what], 0) << "in no schedule " << what;
  }
}

TEST_F(Schedules, FollowFromTheirSeeds) {
  const auto run = [this](uint64_t seed) {
    Schedule schedule(seed, folder_);
    schedule.Run();
    return std::pair(schedule.cluster().agenda().events_run(), schedule.reached());
  };
  for (uint64_t seed = 0; seed < 40; ++seed) ASSERT_EQ(run(seed), run(seed)) << seed;
}

// A new view undoes a step for which all survivors were ready. None of them can tell, but a daemon
// that was lost may have committed it.
TEST_F(Schedules, CatchAFalsifiedOutcome) {
  const auto bug = [](Cluster& cluster, const peer::JobRecord& stored, peer::JobRecord& written) {
    const peer::View& view = written.elastic().view();
    const auto lacks_the_step = [&](const peer::View::Host& host) {
      const ElasticJob* job = cluster.Find(host.daemon().id()).job();
      return job != nullptr && job->holdings().committed < view.step();
    };
    if (view.step() > stored.elastic().view().step() &&
        std::ranges::all_of(view.hosts(), lacks_the_step)) {
      written.mutable_elastic()->mutable_view()->set_step(view.step() - 1);
    }
  };
  EXPECT_THAT(FirstViolation(bug), ContainsRegex("copies of .* differ|though commit said"));
}

TEST_F(Schedules, CatchAStoreThatIgnoresRevisions) {
  const auto bug = [](Cluster&, const peer::JobRecord& stored, peer::JobRecord& written) {
    written.set_revision(stored.revision());
  };
  EXPECT_NE(FirstViolation(bug), "");
}

}  // namespace
}  // namespace gradkv::sim
