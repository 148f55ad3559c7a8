// The rules by which daemons amend a job's record.

#include "server/protocol/elastic/succession.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "proto/convert.h"

namespace gradkv {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// Daemons are numbered from 1, and have one worker each.
class Amending : public ::testing::Test {
 protected:
  struct Standing {
    uint64_t committed = 0;
    bool ready = false;
    std::vector<uint64_t> suspects;
    double waited = 0;
    bool leaving = false;
    bool settled = true;
  };

  Amending() {
    for (uint64_t id = 1; id <= 6; ++id) {
      live_.emplace_back().set_id(id);
      live_.back().set_address(absl::StrCat("h", id, ":7070"));
    }
  }

  void Say(const Testimony& testimony) {
    record_ = Amend(record_, ById(live_), testimony, absl::FromUnixSeconds(1));
  }

  void Apply(uint64_t daemon, int min_workers = 1) {
    Testimony testimony{.daemon = daemon, .chunk_bytes = 64};
    peer::Succession::Applicant& applicant = testimony.applicant.emplace();
    applicant.set_daemon(daemon);
    applicant.mutable_elastic()->set_min_workers(min_workers);
    peer::Worker& worker = *applicant.add_workers();
    worker.set_session(1);
    worker.set_rank(-1);
    Say(testimony);
  }

  void Report(uint64_t daemon, const Standing& standing) {
    Testimony testimony{.daemon = daemon, .waited = standing.waited};
    peer::Succession::Report& report = testimony.report.emplace();
    report.set_daemon(daemon);
    report.set_committed(standing.committed);
    report.set_ready(standing.ready);
    report.set_settled(standing.settled);
    report.set_leaving(standing.leaving);
    for (const uint64_t suspect : standing.suspects) report.add_suspects()->set_daemon(suspect);
    if (!standing.leaving) {
      report.add_workers()->set_session(1);
      report.mutable_workers(0)->set_rank(static_cast<int>(daemon));
    }
    Say(testimony);
  }

  // The view is number 2, in which no daemon is a newcomer.
  void Begin(int daemons) {
    record_.Clear();
    for (int daemon = 1; daemon <= daemons; ++daemon) Apply(daemon, daemons);
    for (int daemon = 1; daemon <= daemons; ++daemon) Report(daemon, {});
    ASSERT_EQ(view().number(), 2);
  }

  void EndLease(uint64_t daemon) {
    std::erase_if(live_, [daemon](const v1::DaemonInfo& info) { return info.id() == daemon; });
  }

  std::vector<uint64_t> members() const {
    std::vector<uint64_t> ids;
    for (uint64_t id = 1; id <= 6; ++id) {
      if (IsMember(record_.elastic(), id)) ids.push_back(id);
    }
    return ids;
  }

  const peer::View& view() const { return record_.elastic().view(); }

  std::vector<v1::DaemonInfo> live_;
  peer::JobRecord record_;
};

TEST_F(Amending, AJobBeginsWithMinWorkersOnLiveDaemons) {
  Apply(1, 3);
  Apply(2, 3);
  EndLease(1);
  Apply(3, 3);
  EXPECT_THAT(members(), IsEmpty());
  Apply(4, 3);
  EXPECT_THAT(members(), ElementsAre(2, 3, 4));
}

TEST_F(Amending, AStepCommitsIfOneSurvivorHasOrAllAreReady) {
  const auto outcome = [this](const Standing& first, const Standing& second) {
    Begin(2);
    Report(1, first);
    EXPECT_EQ(view().number(), 2) << "one has not sealed the view";
    Report(2, second);
    return view().step();
  };
  EXPECT_EQ(outcome({7, false}, {7, false}), 7);
  EXPECT_EQ(outcome({7, true}, {7, false}), 7);
  EXPECT_EQ(outcome({7, true}, {7, true}), 8);
  EXPECT_EQ(outcome({7, true}, {8, false}), 8);
  EXPECT_EQ(outcome({8, false}, {7, true}), 8);
}

TEST_F(Amending, TheReportOfAnEvictedDaemonDoesNotCount) {
  Begin(3);
  Report(3, {7, false});
  for (const int daemon : {1, 2}) Report(daemon, {7, true, {3}});
  EXPECT_THAT(members(), ElementsAre(1, 2));
  EXPECT_EQ(view().step(), 8);
}

TEST_F(Amending, SayingTheSameAgainChangesNothing) {
  Begin(3);
  const auto speak = [this] {
    Report(1, {.suspects = {3}});
    Apply(4);
    Report(2, {});
    return record_.SerializeAsString();
  };
  const std::string once = speak();
  EXPECT_EQ(speak(), once);
}

TEST_F(Amending, ADaemonThatSuspectsAllTheOthersIsTheOneToGo) {
  Begin(4);
  Report(1, {.suspects = {2, 3, 4}});
  for (const int daemon : {2, 3}) Report(daemon, {});
  EXPECT_THAT(members(), ElementsAre(1, 2, 3, 4));
  Report(4, {.waited = 1});
  EXPECT_THAT(members(), ElementsAre(2, 3, 4));
  EXPECT_EQ(view().number(), 3);
}

TEST_F(Amending, ADaemonOutlivesSuspectsThatHaveReportedAndDied) {
  Begin(3);
  Report(1, {});
  Report(2, {.suspects = {1, 3}});
  Report(3, {});
  Report(2, {.suspects = {1, 3}, .waited = 1.9});
  EXPECT_THAT(members(), ElementsAre(1, 2, 3));
  Report(2, {.suspects = {1, 3}, .waited = 2});
  EXPECT_THAT(members(), ElementsAre(2));
}

TEST_F(Amending, ALeavingDaemonDoesNotEvictItsOnlyHeir) {
  Begin(2);
  Report(1, {.suspects = {2}, .leaving = true});
  Report(2, {.waited = 1});
  EXPECT_THAT(members(), ElementsAre(2));
}

TEST_F(Amending, OfTheTwoEndsOfABrokenLinkTheSuspectGoes) {
  Begin(3);
  Report(1, {});
  Report(3, {.suspects = {1}});
  Report(2, {.waited = 1});
  EXPECT_THAT(members(), ElementsAre(2, 3));
}

TEST_F(Amending, ASmallGroupWaitsBeforeItEvictsALargerOne) {
  Begin(3);
  Report(1, {.suspects = {2, 3}, .waited = 0.9});
  EXPECT_THAT(members(), ElementsAre(1, 2, 3));
  Report(1, {.suspects = {2, 3}, .waited = 1});
  EXPECT_THAT(members(), ElementsAre(1));
}

TEST_F(Amending, AnEndedLeaseCountsOnlyWithASuspicion) {
  Begin(5);
  EndLease(4);
  EndLease(5);
  Report(1, {.suspects = {5}});
  EXPECT_THAT(members(), ElementsAre(1, 2, 3, 4));
}

TEST_F(Amending, ADaemonThatNeverReportsIsEvictedInTheEnd) {
  Begin(2);
  Report(1, {.waited = 1.9});
  EXPECT_THAT(members(), ElementsAre(1, 2));
  Report(1, {.waited = 2});
  EXPECT_THAT(members(), ElementsAre(1));
}

TEST_F(Amending, ANewcomerCannotOutvoteTheDaemonThatHasTheKeys) {
  Begin(1);
  Apply(2);
  Report(1, {});
  Report(2, {.suspects = {1}, .settled = false});
  EXPECT_THAT(members(), ElementsAre(1, 2));
  Report(1, {.suspects = {2}, .settled = false});
  EXPECT_THAT(members(), ElementsAre(1));
}

TEST_F(Amending, AnEvictedDaemonHasNoSayAndComesBackAsNew) {
  Begin(3);
  Say({.daemon = 3, .resignation = "it is stopping"});
  const std::string before = record_.SerializeAsString();
  Report(3, {9, true, {1, 2}, 5});
  Say({.daemon = 3, .failure = absl::InternalError("too late")});
  EXPECT_EQ(record_.SerializeAsString(), before);

  Apply(3);
  for (const int daemon : {1, 2}) Report(daemon, {});
  ASSERT_THAT(members(), ElementsAre(1, 2, 3));
  EXPECT_TRUE(view().hosts(2).newcomer());
  EXPECT_EQ(view().step(), 0);
}

TEST_F(Amending, ALeavingDaemonStaysForOneHandover) {
  Begin(2);
  for (const std::vector<uint64_t>& left : {std::vector<uint64_t>{1, 2}, {2}}) {
    Report(1, {.leaving = true});
    Report(2, {});
    EXPECT_EQ(members(), left);
  }
}

TEST_F(Amending, AnApplicantClearsARunOnlyWhenItsDaemonsHaveBeenGoneForAWhile) {
  Begin(1);
  Say({.daemon = 2, .waited = 5});
  EndLease(1);
  Say({.daemon = 2, .waited = 0.9});
  EXPECT_THAT(members(), ElementsAre(1));
  Say({.daemon = 2, .waited = 1});
  EXPECT_FALSE(record_.has_elastic());
}

TEST_F(Amending, AFailureStandsUntilEveryLiveDaemonHasSeenIt) {
  Begin(2);
  const absl::Status failure = absl::DataLossError("no copy is left");
  Say({.daemon = 1, .failure = failure});
  Say({.daemon = 1, .resignation = "it is over"});
  EXPECT_EQ(FromProto(record_.elastic().ending()), failure);
  Say({.daemon = 2, .resignation = "it is over"});
  EXPECT_FALSE(record_.has_elastic());
}

}  // namespace
}  // namespace gradkv
