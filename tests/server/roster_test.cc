#include "server/protocol/roster.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "server/protocol/view.h"

namespace gradkv {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Daemons 1 to 4, which take turns to write their entries.
class Roster : public ::testing::Test {
 protected:
  Roster() {
    for (uint64_t id = 0; id <= 4; ++id) {
      standings_.push_back({.daemon = id, .chunk_bytes = 64});
      if (id == 0) continue;
      daemons_.emplace_back().set_id(id);
      daemons_.back().set_host(absl::StrCat("h", id));
    }
  }

  absl::Status Write(uint64_t daemon) {
    const Amendment amendment = Amend(record_, daemons_, standings_[daemon], absl::UnixEpoch());
    record_ = amendment.record;
    if (amendment.refused.empty()) return absl::OkStatus();
    standings_[daemon].waiting.pop_back();
    return amendment.refused.back().second;
  }

  absl::Status Arrive(uint64_t daemon, int rank, int world_size) {
    peer::Worker& worker = standings_[daemon].waiting.emplace_back();
    worker.set_daemon(daemon);
    worker.set_rank(rank);
    worker.set_world_size(world_size);
    return Write(daemon);
  }

  // The daemon has started the latest run, and seen it end.
  void End(uint64_t daemon, bool keep, const std::string& failure = "") {
    standings_[daemon].waiting.clear();
    standings_[daemon].holding.clear();
    if (keep) {
      peer::JobRecord::Holder& holder = standings_[daemon].holding.emplace_back();
      holder.set_daemon(daemon);
      holder.set_incarnation(record_.view().incarnation());
      holder.set_failure(failure);
    }
    ASSERT_TRUE(Write(daemon).ok());
  }

  void StartOn(const std::vector<uint64_t>& daemon_of_rank) {
    const auto world_size = static_cast<int>(daemon_of_rank.size());
    for (int rank = world_size - 1; rank >= 0; --rank) {
      ASSERT_EQ(Arrive(daemon_of_rank[rank], rank, world_size), absl::OkStatus());
    }
  }

  std::vector<uint64_t> HostsInView() const {
    std::vector<uint64_t> ids;
    for (const auto& host : record_.view().hosts()) ids.push_back(host.daemon().id());
    return ids;
  }

  std::vector<v1::DaemonInfo> daemons_;
  std::vector<Standing> standings_;
  peer::JobRecord record_;
};

TEST_F(Roster, HostsAreInOrderOfLowestRankAndIdleDaemonsHelp) {
  StartOn({3, 1, 3, 4});
  EXPECT_THAT(HostsInView(), ElementsAre(3, 1, 4, 2));
  EXPECT_TRUE(View::Parse(record_.view()).ok());
  EXPECT_TRUE(record_.waiting().empty());
  EXPECT_EQ(record_.holders_size(), 3);
}

TEST_F(Roster, TwoHostsTakeNoHelper) {
  StartOn({2, 1});
  EXPECT_THAT(HostsInView(), ElementsAre(2, 1));
}

TEST_F(Roster, AnUnstatedSpeedIsTheFastest) {
  daemons_.pop_back();
  daemons_[0].set_nic_bits_per_second(1e8);
  daemons_[1].set_nic_bits_per_second(4e8);
  StartOn({1, 2, 3});
  EXPECT_EQ(record_.view().hosts(0).share(), 0);
  EXPECT_EQ(record_.view().hosts(2).share(), 0.5);
}

TEST_F(Roster, ANewcomerThatDoesNotFitIsRefused) {
  ASSERT_TRUE(Arrive(1, 0, 3).ok());
  EXPECT_THAT(Arrive(2, 0, 3).message(), HasSubstr("a worker on h1 is already rank 0"));
  EXPECT_THAT(Arrive(1, 1, 2).message(), HasSubstr("world size is 2, but rank 0 gave 3"));
  EXPECT_EQ(DescribeWait(record_), "of 3 ranks, missing rank 1, rank 2");
}

TEST_F(Roster, TheEntriesOfADeadDaemonGo) {
  ASSERT_TRUE(Arrive(4, 0, 2).ok());
  daemons_.pop_back();
  StartOn({1, 1});
  EXPECT_THAT(HostsInView(), ElementsAre(1));
}

TEST_F(Roster, TheNextRunWaitsForTheLastToEnd) {
  StartOn({1, 2});
  const uint64_t first = record_.view().incarnation();
  End(1, /*keep=*/false);
  StartOn({1, 1});
  EXPECT_THAT(DescribeWait(record_), HasSubstr("has not ended"));
  End(2, /*keep=*/false);
  EXPECT_GT(record_.view().incarnation(), first);
  EXPECT_EQ(record_.view().inherits(), 0);
}

TEST_F(Roster, AKeptJobGoesOnOnlyWhereItsKeysAre) {
  StartOn({1, 2});
  const uint64_t first = record_.view().incarnation();
  End(1, /*keep=*/true);
  End(2, /*keep=*/true);
  EXPECT_THAT(Arrive(3, 0, 1).message(), HasSubstr("its keys are only on h1"));
  EXPECT_FALSE(IsObsolete(record_, first));
  StartOn({2});
  EXPECT_EQ(record_.view().inherits(), first);
  EXPECT_TRUE(record_.view().keep());
  EXPECT_TRUE(IsObsolete(record_, first)) << "the copy on h1 would go stale";
}

TEST_F(Roster, AKeptJobIsRememberedWhileItsDaemonIsAway) {
  StartOn({4});
  End(4, /*keep=*/true);
  daemons_.pop_back();
  EXPECT_THAT(Arrive(1, 0, 1).message(), HasSubstr("out of reach"));
  standings_[1].drop = true;
  ASSERT_TRUE(Write(1).ok());
  ASSERT_TRUE(Write(1).ok());
  EXPECT_TRUE(record_.holders().empty());
}

TEST_F(Roster, ADaemonThatNeverHelpsStaysOut) {
  daemons_[3].set_never_helps(true);
  StartOn({1, 2, 3});
  EXPECT_THAT(HostsInView(), ElementsAre(1, 2, 3));
}

TEST_F(Roster, AFailedKeptJobMustBeDropped) {
  StartOn({1});
  End(1, /*keep=*/true, "lost rank 0");
  EXPECT_THAT(Arrive(1, 0, 1).message(), HasSubstr("has failed (lost rank 0)"));
  standings_[3].drop = true;
  ASSERT_TRUE(Write(3).ok());
  EXPECT_TRUE(IsObsolete(record_, record_.view().incarnation()));
  StartOn({2});
  EXPECT_EQ(record_.view().inherits(), 0);
}

TEST_F(Roster, WritingAgainChangesNothing) {
  ASSERT_TRUE(Arrive(2, 1, 3).ok());
  ASSERT_TRUE(Arrive(1, 0, 3).ok());
  const std::string before = record_.SerializeAsString();
  for (uint64_t daemon = 1; daemon <= 4; ++daemon) ASSERT_TRUE(Write(daemon).ok());
  EXPECT_EQ(record_.SerializeAsString(), before);
}

}  // namespace
}  // namespace gradkv
