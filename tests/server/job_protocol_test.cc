// One race or failure at a time, as a script of events.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <vector>

#include "tests/server/scripting.h"

namespace gradkv {
namespace {

using absl::StatusCode;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(Init, NeedsOnlyRankZeroAndChecksTheOthers) {
  Simulation job({.ranks = {{0}, {1, 2}}});
  const Ticket misfit = Send(job, 1, Verb::kInit, "w", {5, 5, 5});
  CreateKey(job, "w", {1, 2});
  EXPECT_THAT(misfit, Failed(StatusCode::kInvalidArgument, HasSubstr("the key is float32[2]")));

  Call other_rule = MakeCall(Verb::kInit, "w", 2);
  other_rule.rule.optimizer = Sgd{0.1};
  EXPECT_THAT(job.Submit(2, std::move(other_rule), {5, 5}),
              Failed(StatusCode::kInvalidArgument, HasSubstr("(sum), not (sum, Sgd(lr=0.1))")));
  EXPECT_THAT(Send(job, 2, Verb::kPull, "w")->values, ElementsAre(1, 2));
}

TEST(Init, AHelperWithoutMemoryRefusesEveryRankAndChangesNothing) {
  Simulation job(
      {.ranks = {{0}, {1}, {2}, {}}, .memory_limits = {1 << 20, 1 << 20, 1 << 20, 2000}});
  const Values large(1000);
  const auto refused = Failed(StatusCode::kResourceExhausted, HasSubstr("the daemon on h3"));
  const Ticket early = Send(job, 1, Verb::kInit, "w", large);
  const Ticket supplier = Send(job, 0, Verb::kInit, "w", large);
  job.Run();
  EXPECT_THAT(supplier, refused);
  EXPECT_THAT(early, refused);
  EXPECT_THAT(Send(job, 2, Verb::kInit, "w", large), refused);
  for (int host = 0; host < 4; ++host) EXPECT_EQ(job.reserved(host), 0);
  CreateKey(job, "w", {1});
}

TEST(Init, AnAbsurdSizeIsRefusedWithoutWork) {
  Simulation job({.ranks = {{0}, {1}}});
  const Ticket init = job.Submit(0, MakeCall(Verb::kInit, "w", int64_t{1} << 43));
  const Ticket sum = job.Submit(0, MakeCall(Verb::kAllReduce, "x", int64_t{1} << 43));
  job.Run();
  EXPECT_THAT(init, Failed(StatusCode::kResourceExhausted, HasSubstr("--memory-limit")));
  EXPECT_THAT(sum, Failed(StatusCode::kResourceExhausted, HasSubstr("--memory-limit")));
}

TEST(Init, FailsAloneWhenRankZeroDoesNotCome) {
  Simulation job({.ranks = {{0}, {1}}});
  const Ticket first = Send(job, 1, Verb::kInit, "w", {1});
  job.Advance(Simulation::kProgressTimeout);
  EXPECT_THAT(first, Failed(StatusCode::kDeadlineExceeded, HasSubstr("no init from rank 0")));

  const Ticket second = Send(job, 1, Verb::kInit, "w", {1});
  Send(job, 0, Verb::kClose);
  job.Run();
  EXPECT_THAT(second, Failed(StatusCode::kAborted, HasSubstr("closed without its init")));
  EXPECT_TRUE(job.protocol(1).failure().ok());
}

TEST(Init, OvertakesTheDeletionOfTheSameName) {
  Simulation job({.ranks = {{0}, {1}}, .shares = {1, 0}});
  CreateKey(job, "w", {1});
  job.HoldBack([](int to, const peer::Message& message) { return to == 1 && message.has_total(); });
  Send(job, 0, Verb::kDelete, "w");
  Send(job, 1, Verb::kDelete, "w");
  job.Run();
  const Ticket again = Send(job, 0, Verb::kInit, "w", {7, 8});
  job.Run();
  EXPECT_FALSE(again->done());
  job.HoldBack(nullptr);
  job.Run();
  EXPECT_THAT(again, Succeeded());
  EXPECT_THAT(Send(job, 1, Verb::kPull, "w")->values, ElementsAre(7, 8));
}

TEST(Delete, ReleasesMemoryOnEveryDaemon) {
  Simulation job({.ranks = {{0}, {1}, {2}, {}}});
  CreateKey(job, "w", Values(64));
  EXPECT_GT(job.reserved(3), 0);
  Send(job, 2, Verb::kLeave);
  Send(job, 0, Verb::kDelete, "w");
  Send(job, 1, Verb::kDelete, "w");
  job.Run();
  for (int host = 0; host < 4; ++host) EXPECT_EQ(job.reserved(host), 0);
}

TEST(Push, AMisfitOrASecondOneFailsAlone) {
  Simulation job({.ranks = {{0}, {1}}});
  CreateKey(job, "w", {0, 0});
  EXPECT_THAT(Send(job, 0, Verb::kPush, "v", {1}),
              Failed(StatusCode::kNotFound, HasSubstr("\"v\"")));
  EXPECT_THAT(Send(job, 0, Verb::kPush, "w", {1}),
              Failed(StatusCode::kInvalidArgument, HasSubstr("the tensor is float32[1]")));
  Send(job, 0, Verb::kPush, "w", {1, 2});
  EXPECT_THAT(Send(job, 0, Verb::kPush, "w", {9, 9}),
              Failed(StatusCode::kFailedPrecondition, HasSubstr("unanswered")));
  Send(job, 1, Verb::kPush, "w", {10, 20});
  const Ticket pull = Send(job, 0, Verb::kPull, "w");
  job.Run();
  EXPECT_THAT(pull->values, ElementsAre(11, 22));
  EXPECT_EQ(pull->reply->round(), 1);
}

TEST(Pull, WaitsOnlyForTheCallersOwnPush) {
  Simulation job({.ranks = {{0, 1}}});
  CreateKey(job, "w", {3});
  Send(job, 0, Verb::kPush, "w", {1});
  EXPECT_FALSE(Send(job, 0, Verb::kPull, "w")->done());
  EXPECT_THAT(Send(job, 1, Verb::kPull, "w")->values, ElementsAre(3));
}

TEST(Pull, VersionsThatSlowReadersHoldCountAgainstTheLimit) {
  Simulation job({.ranks = {{0}}, .memory_limits = {21'000}, .chunk_bytes = 1024});
  CreateKey(job, "w", Values(1000));
  std::vector<Ticket> unread;
  for (int round = 0; round < 4; ++round) {
    unread.push_back(job.Read(0, MakeCall(Verb::kPull, "w")));
    const Ticket push = Send(job, 0, Verb::kPush, "w", Values(1000));
    job.Run();
    ASSERT_THAT(push, Succeeded());
  }
  EXPECT_THAT(unread[2], Succeeded());
  EXPECT_THAT(unread[3], Failed(StatusCode::kResourceExhausted, HasSubstr("still being read")));
  unread.clear();
  EXPECT_THAT(job.Read(0, MakeCall(Verb::kPull, "w")), Succeeded());
}

// Host 0 has applied the first chunk of a round, and the others are held back.
class HalfUpdated : public ::testing::Test {
 protected:
  HalfUpdated() { CreateKey(job_, "w", Values(16, 1)); }

  void BeginUpdate() {
    job_.HoldBack([](int /*to*/, const peer::Message& message) {
      return message.has_total() && message.total().chunk() > 0;
    });
    Send(job_, 0, Verb::kPush, "w", Values(16, 2));
    Send(job_, 1, Verb::kPush, "w", Values(16, 3));
    job_.Run();
  }

  Simulation job_{{.ranks = {{0}, {1}}, .shares = {0, 1}}};
};

TEST_F(HalfUpdated, AReaderWaitsForTheWholeVersion) {
  const std::byte* before = job_.store(0).at("w")->value()->newest();
  BeginUpdate();
  const Ticket pull = job_.Read(0, MakeCall(Verb::kPull, "w"));
  EXPECT_FALSE(pull->done());
  job_.HoldBack(nullptr);
  job_.Run();
  EXPECT_EQ(pull->values, Values(16, 5));
  EXPECT_EQ(job_.store(0).at("w")->value()->newest(), before)
      << "nothing was pinned, so nothing is copied";
}

TEST_F(HalfUpdated, APinnedVersionStaysWhole) {
  const Ticket pin = job_.Read(0, MakeCall(Verb::kPull, "w"));
  const std::string before(pin->reply->data());
  BeginUpdate();
  EXPECT_EQ(job_.Read(0, MakeCall(Verb::kPull, "w"))->values, Values(16, 1));
  job_.HoldBack(nullptr);
  job_.Run();
  EXPECT_EQ(pin->reply->data(), before);
  EXPECT_EQ(job_.Read(0, MakeCall(Verb::kPull, "w"))->values, Values(16, 5));
}

TEST_F(HalfUpdated, AFailureMakesTheKeyRefusePulls) {
  BeginUpdate();
  const Ticket waiting = job_.Read(0, MakeCall(Verb::kPull, "w"));
  job_.KillHost(1);
  job_.Run();
  const auto lost = Failed(StatusCode::kDataLoss, HasSubstr("round 1"));
  EXPECT_THAT(waiting, lost);
  EXPECT_THAT(job_.Read(0, MakeCall(Verb::kPull, "w")), lost);
}

TEST(Failure, ATimeoutNamesTheMissingRankAndItsLastCall) {
  Simulation job({.ranks = {{0}, {1, 2, 3}}});
  CreateKey(job, "w", {0});
  Send(job, 2, Verb::kPull, "w");
  job.Advance(absl::Seconds(11));
  const Ticket push = Send(job, 0, Verb::kPush, "w", {1});
  job.Advance(absl::Seconds(29));
  const Ticket late = Send(job, 1, Verb::kPush, "w", {1});
  EXPECT_FALSE(push->done());
  job.Advance(absl::Seconds(1));
  EXPECT_THAT(push,
              Failed(StatusCode::kDeadlineExceeded,
                     "push of \"w\", round 1: no push from rank 2 (host h1) in 30 s; its last "
                     "call was pull \"w\", 41 s ago; also missing: rank 3"));
  EXPECT_EQ(late->status(), push->status());
  EXPECT_THAT(Send(job, 2, Verb::kBarrier, "b"),
              Failed(StatusCode::kDeadlineExceeded,
                     AllOf(HasSubstr("barrier of \"b\", round 1"), HasSubstr("rank 2"))));
}

TEST(Failure, ASlowTransferGetsMoreTimeButNotForever) {
  Simulation job({.ranks = {{0}, {1}}});
  job.HoldBack([](int /*to*/, const peer::Message& message) { return message.has_partial(); });
  Call hasty = MakeCall(Verb::kBarrier, "b");
  hasty.timeout = absl::Seconds(1);
  const Ticket barrier = job.Submit(0, std::move(hasty));
  Send(job, 1, Verb::kBarrier, "b");
  job.Advance(absl::Seconds(2));
  EXPECT_FALSE(barrier->done());
  job.Advance(Simulation::kProgressTimeout);
  EXPECT_THAT(barrier, Failed(StatusCode::kDeadlineExceeded, HasSubstr("all workers came")));
}

TEST(Failure, ClosingInsteadOfComingEndsTheJobAtOnce) {
  for (const bool closes_first : {false, true}) {
    Simulation job({.ranks = {{0}, {1}}});
    if (closes_first) Send(job, 1, Verb::kClose);
    job.Run();
    const Ticket barrier = Send(job, 0, Verb::kBarrier, "b");
    if (!closes_first) Send(job, 1, Verb::kClose);
    job.Run();
    EXPECT_THAT(barrier, Failed(StatusCode::kAborted, HasSubstr("rank 1 (host h1) closed")));
  }
}

TEST(Failure, DifferentSizesAreNamedWhoeverOwnsTheChunks) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Simulation job({.ranks = {{0, 1}, {2}, {3}, {}}, .seed = seed});
    const int odd = static_cast<int>(seed % 4);
    const std::string name = absl::StrCat("g", seed);
    std::vector<Ticket> tickets(4);
    for (int rank = 0; rank < 4; ++rank) {
      tickets[rank] = Send(job, rank, Verb::kAllReduce, name, Values(rank == odd ? seed % 40 : 40));
    }
    job.Run();
    ASSERT_THAT(tickets, Each(Failed(StatusCode::kAborted,
                                     AllOf(HasSubstr("round 1"), HasSubstr(name),
                                           HasSubstr(absl::StrCat("rank ", odd)),
                                           HasSubstr("all_reduce(float32[40], sum)")))));
  }
}

TEST(Failure, AWorkerThatLeftMayDie) {
  Simulation job({.ranks = {{0}, {1}}});
  Send(job, 1, Verb::kLeave);
  EXPECT_THAT(Send(job, 1, Verb::kBarrier, "b"),
              Failed(StatusCode::kFailedPrecondition, HasSubstr("has left")));
  job.KillWorker(1);
  const Ticket sum = Send(job, 0, Verb::kAllReduce, "x", {4});
  Send(job, 0, Verb::kClose);
  job.Run();
  EXPECT_THAT(sum->values, ElementsAre(4));
  EXPECT_TRUE(job.protocol(1).over() && job.protocol(1).failure().ok());
}

TEST(Leave, AHostThatOnlyFollowsCatchesUpBeforeTheJobEnds) {
  Simulation job({.ranks = {{0}, {1}}, .shares = {1, 0}});
  CreateKey(job, "w", {1});
  Send(job, 1, Verb::kLeave);
  Send(job, 1, Verb::kClose);
  job.HoldBack([](int to, const peer::Message& message) { return to == 1 && message.has_total(); });
  Send(job, 0, Verb::kPush, "w", {5});
  Send(job, 0, Verb::kClose);
  job.Run();
  EXPECT_FALSE(job.protocol(0).over());
  job.HoldBack(nullptr);
  job.Run();
  EXPECT_TRUE(job.protocol(0).over());
  EXPECT_THAT(job.Read(1, MakeCall(Verb::kPull, "w"))->values, ElementsAre(5));
}

TEST(Messages, StaleOnesAreIgnoredAndMalformedOnesEndTheJob) {
  Simulation job({.ranks = {{0}, {1}}});
  peer::Message total;
  total.mutable_total();
  for (const auto& [incarnation, view] : {std::pair(6, 1), std::pair(7, 0), std::pair(7, 1)}) {
    EXPECT_TRUE(job.protocol(0).failure().ok());
    total.mutable_header()->set_incarnation(incarnation);
    total.mutable_header()->set_view(view);
    job.Inject(1, 0, total);
    job.Run();
  }
  EXPECT_THAT(job.protocol(0).failure().message(), HasSubstr("h1 with rank 1 sent a malformed"));
}

TEST(Traffic, EachHostSendsWhatTheTheoryAllows) {
  constexpr size_t kBytes = 4096;
  Simulation job({.ranks = {{0, 1}, {2, 3}, {4}, {5}}, .chunk_bytes = 64});
  for (int rank = 0; rank < 6; ++rank) Send(job, rank, Verb::kAllReduce, "x", Values(kBytes / 4));
  job.Run();
  for (int host = 0; host < 4; ++host) EXPECT_EQ(job.bytes_sent(host), kBytes * 3 / 2);
}

}  // namespace
}  // namespace gradkv
