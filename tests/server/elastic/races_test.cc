// Named races, each as a script of events. The seed still orders all that the script leaves open.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "tests/server/elastic/rig.h"

namespace gradkv::sim {
namespace {

using absl::StatusCode;
using ::testing::Each;
using ::testing::HasSubstr;

MATCHER(Committed, "") {
  *result_listener << arg->status();
  return arg->status().ok() && arg->reply->outcome().committed();
}

MATCHER(Undone, "") {
  *result_listener << arg->status();
  return arg->status().ok() && !arg->reply->outcome().committed();
}

MATCHER(Dismissed, "") {
  *result_listener << arg->status();
  return arg->done() && arg->reply->dismissed();
}

class Races : public ::testing::TestWithParam<int>, public Rig {
 protected:
  explicit Races(bool durable_record = true)
      : Rig({.seed = static_cast<uint64_t>(GetParam()), .durable_record = durable_record}) {}

  void TearDown() override { EXPECT_EQ(cluster().violation(), ""); }
};

TEST_P(Races, AStepIsRedoneIfAHostDiesWhenSomeButNotAllAreReady) {
  Begin(3);
  const Deal first = Open({0, 1, 2});
  cluster().HoldBack([](int from, int to, const peer::Message& message) {
    return from == 2 && to == 1 && message.has_total();
  });
  const std::vector<Ticket> commits = PushAndCommit({0, 1, 2}, 1);
  cluster().at(2).Kill();
  EXPECT_THAT(Await(commits[0]), Undone());
  EXPECT_THAT(Await(commits[1]), Undone());

  const Deal second = Open({0, 1});
  EXPECT_EQ(second.number, first.number);
  EXPECT_EQ(second.samples, first.samples);
  EXPECT_THAT(PushAndCommit({0, 1}, 1), Each(Committed()));
  EXPECT_EQ(Pull(0), -2);
  EXPECT_EQ(Pull(1), -2);
}

TEST_P(Races, AStepCommitsIfAllSurvivorsAreReady) {
  Begin(3);
  const Deal first = Open({0, 1, 2});
  cluster().HoldBack([](int, int, const peer::Message& message) { return message.has_ready(); });
  const std::vector<Ticket> commits = PushAndCommit({0, 1, 2}, 1);
  EXPECT_FALSE(commits[0]->done());
  cluster().at(2).Kill();
  EXPECT_THAT(Await(commits[0]), Committed());
  EXPECT_THAT(Await(commits[1]), Committed());
  EXPECT_EQ(Open({0, 1}).number, first.number + 1);
  EXPECT_EQ(Pull(1), -3);
}

TEST_P(Races, AStepCommitsIfOneSurvivorHasCommittedIt) {
  Begin(3);
  Open({0, 1, 2});
  cluster().HoldBack([](int from, int to, const peer::Message& message) {
    return from == 2 && to == 1 && message.has_ready();
  });
  const std::vector<Ticket> commits = PushAndCommit({0, 1, 2}, 1);
  EXPECT_THAT(commits[0], Committed());
  EXPECT_FALSE(commits[1]->done());
  cluster().at(2).Kill();
  EXPECT_THAT(Await(commits[1]), Committed());
  EXPECT_EQ(Pull(0), -3);
  EXPECT_EQ(Pull(1), -3);
}

TEST_P(Races, ADrainAndAJoinRedoNothing) {
  Begin(3);
  const Deal first = Open({0, 1, 2});
  cluster().at(0).Drain();
  const Ticket joined = Join(3);
  Settle();
  EXPECT_THAT(PushAndCommit({0, 1, 2}, 1), Each(Committed()));
  EXPECT_THAT(Await(joined), Succeeded());
  Settle();
  EXPECT_FALSE(cluster().at(0).alive());
  EXPECT_EQ(Pull(3), -3);
  EXPECT_GT(Open({1, 2, 3}).number, first.number);
  EXPECT_THAT(PushAndCommit({1, 2, 3}, 1), Each(Committed()));
  EXPECT_EQ(Pull(3), -6);
}

TEST_P(Races, TheSmallerSideOfAPartitionLoses) {
  Begin(3);
  Open({0, 1, 2});
  for (const int other : {1, 2}) {
    cluster().SetCut(0, other, true);
    cluster().SetCut(other, 0, true);
  }
  const std::vector<Ticket> commits = PushAndCommit({0, 1, 2}, 1);
  EXPECT_THAT(Await(commits[0]), Dismissed());
  EXPECT_THAT(Await(commits[1]), Undone());
  EXPECT_THAT(Await(commits[2]), Undone());
  Open({1, 2});
  EXPECT_THAT(PushAndCommit({1, 2}, 1), Each(Committed()));
  EXPECT_EQ(Pull(1), -2);
  EXPECT_EQ(cluster().at(0).reserved(), 0);
}

TEST_P(Races, AHostThatIsCutOffCannotEvictANewcomerThatHasItsKeys) {
  Begin(2);
  ASSERT_THAT(Await(Join(2)), Succeeded());
  cluster().at(0).BreakLinkTo(cluster().at(1));
  cluster().at(0).BreakLinkTo(cluster().at(2));
  cluster().RunFor(3 * kLivenessTimeout);
  EXPECT_EQ(cluster().at(0).view(), nullptr);
  Open({1, 2});
}

TEST_P(Races, AFailedAttemptLeavesNoTraceInTheResiduals) {
  Begin(2, 1, {.optimizer = Sgd{1}, .compression = {Codec::kTwoBit, 0.5}});
  const auto step = [this](float gradient) {
    Open({0, 1});
    EXPECT_THAT(PushAndCommit({0, 1}, gradient), Each(Committed()));
    return Pull(0);
  };
  EXPECT_EQ(step(0.25), 0);

  Open({0, 1});
  const Ticket spoiled = PushAndCommit({0}, 0.375).front();  // It sends 0.5, and keeps 0.125.
  EXPECT_THAT(Await(Commit(1, /*abandon=*/true)), Undone());
  EXPECT_THAT(Await(spoiled), Undone());

  EXPECT_EQ(step(0.125), 0);
  EXPECT_EQ(step(0.125), -1);
}

TEST_P(Races, MessagesOfANewerViewAreHeld) {
  Begin(3);
  Open({0, 1, 2});
  const uint64_t old = cluster().succession().view().number();
  cluster().at(2).Kill();
  ASSERT_TRUE(cluster().RunUntil([&] { return cluster().succession().view().number() > old; },
                                 kLivenessTimeout));
  cluster().at(1).record().SetCutOff(true);
  Settle();
  EXPECT_EQ(cluster().at(0).view()->proto().number(), old + 1);
  EXPECT_EQ(cluster().at(1).view()->proto().number(), old);

  cluster().at(1).record().SetCutOff(false);
  EXPECT_THAT(PushAndCommit({0, 1}, 1), Each(Undone()));
  Open({0, 1});
  EXPECT_EQ(cluster().succession().view().number(), old + 1);
}

TEST_P(Races, AJobPausesBelowMinWorkers) {
  Begin(2, /*min_workers=*/2);
  const Deal first = Open({0, 1});
  worker(1).Break();
  EXPECT_THAT(PushAndCommit({0}, 1), Each(Undone()));
  EXPECT_THAT(Await(Ask(0), 2 * kProgressTimeout),
              Failed(StatusCode::kDeadlineExceeded, HasSubstr("min_workers")));
  EXPECT_THAT(Await(Join(2)), Succeeded());
  EXPECT_EQ(Open({0, 2}).samples, first.samples);
}

TEST_P(Races, AJoinerThatAsksForAnotherNameHoldsNobodyUp) {
  Begin(2);
  Open({0, 1}, "evaluation");
  const Ticket joined = Join(2);
  EXPECT_THAT(PushAndCommit({0, 1}, 0), Each(Committed()));
  ASSERT_THAT(Await(joined), Succeeded());
  const Ticket waiting = Ask(2, "training");
  for (int i = 0; i < 3; ++i) {
    Open({0, 1}, "evaluation");
    EXPECT_THAT(PushAndCommit({0, 1}, 0), Each(Committed()));
  }
  EXPECT_FALSE(waiting->done());
  EXPECT_TRUE(Open({0, 1, 2}, "training").steps[2].fresh());
}

TEST_P(Races, AReplacementThatWaitsAtAnotherNameEndsAPause) {
  Begin(2, /*min_workers=*/2);
  Open({0, 1}, "evaluation");
  worker(1).Break();
  EXPECT_THAT(PushAndCommit({0}, 0), Each(Undone()));
  ASSERT_THAT(Await(Join(1)), Succeeded());
  Ask(1, "training");
  EXPECT_THAT(Await(Ask(0, "evaluation")), Succeeded());
}

TEST_P(Races, AWorkerIsDismissedAtTheProgressTimeoutAndNoSooner) {
  Begin(2);
  Open({0, 1});
  const Ticket patient = PushAndCommit({0}, 1).front();
  cluster().RunFor(kProgressTimeout * 0.9);
  EXPECT_THAT(PushAndCommit({1}, 1), Each(Committed()));
  EXPECT_THAT(patient, Committed());

  Open({0, 1});
  EXPECT_THAT(Await(PushAndCommit({0}, 1).front(), kProgressTimeout * 1.1), Undone());
  EXPECT_THAT(Await(Commit(1)), Dismissed());
  Open({0});
  EXPECT_EQ(Pull(0), -2);
}

TEST_P(Races, AnOutageOfTheRecordEndsNothing) {
  Begin(2);
  Open({0, 1});
  for (const int host : {0, 1}) cluster().at(host).record().SetCutOff(true);
  cluster().RunFor(3 * kLease);
  const std::vector<Ticket> commits = PushAndCommit({0, 1}, 1);
  for (const int host : {0, 1}) cluster().at(host).record().SetCutOff(false);
  cluster().RunFor(3 * kLease);
  EXPECT_THAT(commits, Each(Committed()));
}

TEST_P(Races, ABackupIsRebuiltAndOnlyTheLossOfBothCopiesEndsTheJob) {
  Begin(5, 1, {.mode = Mode::kAsync});
  ASSERT_THAT(Await(Push(0, 1)), Succeeded());
  const auto hosts = [this](bool holding) {
    std::vector<int> found;
    for (const Daemon& daemon : cluster().daemons()) {
      if (daemon.alive() &&
          (daemon.job()->holdings().store.at("w")->value() != nullptr) == holding) {
        found.push_back(daemon.host());
      }
    }
    return found;
  };
  for (const int host : hosts(true)) {
    cluster().at(host).Kill();
    Settle();
    ASSERT_EQ(hosts(true).size(), 2);
  }
  const int other = hosts(false).at(0);
  EXPECT_EQ(Pull(other), 1);
  for (const int host : hosts(true)) cluster().at(host).Kill();
  EXPECT_THAT(Await(Push(other, 1)), Failed(StatusCode::kDataLoss, HasSubstr("\"w\"")));
}

TEST_P(Races, ANewcomerThatHasHeardOnlyOfTheProgressCannotCarryOnAlone) {
  Begin(2);
  cluster().HoldBack([](int from, int to, const peer::Message&) { return from == 1 && to == 2; });
  const Ticket joined = Join(2);
  Settle();
  for (const int host : {0, 1}) cluster().at(host).Kill();
  EXPECT_THAT(Await(joined), Failed(StatusCode::kDataLoss, HasSubstr("had its keys")));
}

class RacesWithACoordinator : public Races {
 protected:
  RacesWithACoordinator() : Races(/*durable_record=*/false) {}
};

TEST_P(RacesWithACoordinator, ItsLossEndsTheJobForGood) {
  Begin(2);
  Open({0, 1});
  const Ticket commit = PushAndCommit({0}, 1).front();
  for (const int host : {0, 1}) cluster().at(host).record().SetCutOff(true);
  ASSERT_THAT(Await(commit),
              Failed(StatusCode::kUnavailable, HasSubstr("cannot reach the record")));
  EXPECT_FALSE(commit->reply->dismissed());
}

INSTANTIATE_TEST_SUITE_P(Seeds, Races, ::testing::Range(0, 8));
INSTANTIATE_TEST_SUITE_P(Seeds, RacesWithACoordinator, ::testing::Range(0, 8));

}  // namespace
}  // namespace gradkv::sim
