// Optimizers, groups, asynchronous keys and snapshots: one race or failure at a time.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tests/server/scripting.h"

namespace gradkv {
namespace {

using absl::StatusCode;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;

UpdateRule Async(std::optional<int64_t> staleness = std::nullopt) {
  return {.mode = Mode::kAsync, .staleness = staleness};
}

UpdateRule InGroup() { return {.optimizer = Sgd{1}, .group = Group{"g", 2, 1.0, true}}; }

Values Pull(Simulation& job, int rank, const std::string& name) {
  return Await(job, Send(job, rank, Verb::kPull, name))->values;
}

Ticket TakeSnapshot(Simulation& job, int host, std::optional<uint64_t> newer_than = std::nullopt) {
  Call call = MakeCall(Verb::kSnapshot);
  if (newer_than) call.snapshot.set_newer_than(*newer_than);
  return job.Read(host, std::move(call));
}

TEST(SetOptimizer, AppliesFromTheNextPushAlsoOnAPassiveHost) {
  Simulation job({.ranks = {{0}, {1}}});
  CreateKey(job, "w", {10}, {.optimizer = Sgd{1}});
  Await(job, Send(job, 1, Verb::kLeave));
  Send(job, 0, Verb::kPush, "w", {1});
  EXPECT_THAT(job.Submit(0, SetOptimizerCall("w", Sgd{4})), Succeeded());
  EXPECT_THAT(Pull(job, 0, "w"), ElementsAre(9));
  Await(job, Send(job, 0, Verb::kPush, "w", {1}));
  EXPECT_THAT(Pull(job, 0, "w"), ElementsAre(5));
  EXPECT_THAT(Pull(job, 1, "w"), ElementsAre(5));
}

TEST(SetOptimizer, WorkersThatDisagreeEndTheJob) {
  Simulation job({.ranks = {{0}, {1}}});
  CreateKey(job, "w", {10}, {.optimizer = Sgd{1}});
  job.Submit(1, SetOptimizerCall("w", Sgd{0.5}));
  Send(job, 1, Verb::kPush, "w", {1});
  EXPECT_THAT(Await(job, Send(job, 0, Verb::kPush, "w", {1})),
              Failed(StatusCode::kAborted,
                     HasSubstr("rank 1 (host h1) called push after set_optimizer(Sgd(lr=0.5))")));
}

TEST(SetOptimizer, WithoutMemoryForTheStateItFailsAlone) {
  Simulation job({.ranks = {{0}}, .memory_limits = {16000}});
  CreateKey(job, "w", Values(1000));
  EXPECT_THAT(job.Submit(0, SetOptimizerCall("w", Adam{})),
              Failed(StatusCode::kResourceExhausted, HasSubstr("set_optimizer")));
  Send(job, 0, Verb::kPush, "w", Values(1000, 2));
  EXPECT_THAT(Pull(job, 0, "w"), Each(2));
}

TEST(Group, ClipsByTheNormOfAllItsKeysAndSkipsThemTogether) {
  Simulation job({.ranks = {{0}}});
  for (const char* name : {"a", "b"}) CreateKey(job, name, {0}, InGroup());
  const Ticket first = Await(job, Send(job, 0, Verb::kPush, "a", {3}));
  EXPECT_FALSE(first->done());
  Await(job, Send(job, 0, Verb::kPush, "b", {4}));
  ASSERT_THAT(first, Succeeded());
  EXPECT_EQ(first->reply.value_or(v1::Reply()).grad_norm(), 5);

  Send(job, 0, Verb::kPush, "a", {1});
  const Ticket bad = Send(job, 0, Verb::kPush, "b", {std::numeric_limits<float>::infinity()});
  EXPECT_TRUE(Await(job, bad)->reply.value_or(v1::Reply()).skipped());
  EXPECT_THAT(Pull(job, 0, "a"), ElementsAre(FloatNear(-0.6, 1e-6)));
  EXPECT_THAT(Pull(job, 0, "b"), ElementsAre(FloatNear(-0.8, 1e-6)));
}

TEST(Group, ATimeoutNamesTheKeyAndRankThatItWaitsFor) {
  Simulation job({.ranks = {{0}, {1}}});
  for (const char* name : {"a", "b"}) CreateKey(job, name, {0}, InGroup());
  const Ticket push = Send(job, 0, Verb::kPush, "a", {1});
  Await(job, Send(job, 1, Verb::kPush, "a", {1}));
  job.Advance(Simulation::kProgressTimeout);
  EXPECT_THAT(push, Failed(StatusCode::kDeadlineExceeded,
                           HasSubstr("no push of its group's \"b\" from rank 0")));
}

TEST(Group, RefusesAKeyTooManyAndSaysWhenItHasTooFew) {
  Simulation job({.ranks = {{0}}});
  for (const char* name : {"a", "b"}) CreateKey(job, name, {0}, InGroup());
  EXPECT_THAT(Await(job, job.Submit(0, InitCall("c", 1, InGroup()), {0})),
              Failed(StatusCode::kInvalidArgument, HasSubstr("already has its 2 keys")));
  Await(job, Send(job, 0, Verb::kDelete, "b"));
  const Ticket push = Await(job, Send(job, 0, Verb::kPush, "a", {1}));
  job.Advance(Simulation::kProgressTimeout);
  EXPECT_THAT(push, Failed(StatusCode::kDeadlineExceeded, HasSubstr("only 1 of its 2 keys")));
}

TEST(Group, ADeletedKeyMakesRoomForOneOther) {
  Simulation job({.ranks = {{0}}});
  for (const char* name : {"a", "b"}) CreateKey(job, name, {0}, InGroup());
  Await(job, Send(job, 0, Verb::kDelete, "b"));
  EXPECT_THAT(Await(job, job.Submit(0, InitCall("c", 1, InGroup()), {0})), Succeeded());
  EXPECT_THAT(Await(job, job.Submit(0, InitCall("d", 1, InGroup()), {0})),
              Failed(StatusCode::kInvalidArgument, HasSubstr("already has its 2 keys")));
}

TEST(Compression, WorkersThatDisagreeEndTheJob) {
  Simulation job({.ranks = {{0}, {1}}});
  Call call = MakeCall(Verb::kAllReduce, "x", 1);
  call.rule.compression.codec = Codec::kInt8;
  job.Submit(0, std::move(call), {1});
  EXPECT_THAT(Await(job, Send(job, 1, Verb::kAllReduce, "x", {1})),
              Failed(StatusCode::kAborted, HasSubstr("all_reduce(float32[1], sum, int8)")));
}

TEST(Compression, AMismatchThatArrivesDuringTheEncodingOnlyEndsTheJob) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    Simulation job({.ranks = {{0}, {1}}, .seed = seed});
    Call large = MakeCall(Verb::kAllReduce, "x", 400);
    Call other = MakeCall(Verb::kAllReduce, "x", seed % 2 == 0 ? 400 : 40);
    large.rule.compression.codec = Codec::kInt8;
    if (seed % 2 == 1) other.rule.compression.codec = Codec::kInt8;
    const Ticket ticket = job.Submit(0, std::move(large), Values(400));
    job.Submit(1, std::move(other), Values(400));
    ASSERT_THAT(Await(job, ticket), Failed(StatusCode::kAborted, HasSubstr("but rank")));
  }
}

TEST(Async, ARetryFromAnotherHostIsAppliedOnce) {
  Simulation job({.ranks = {{0}, {1}}, .keep = true});
  CreateKey(job, "w", Values(9, 1), Async());
  for (const int host : {0, 1, 0}) {
    Call push = MakeCall(Verb::kPush, "w", 9);
    push.retry_id = 77;
    job.Read(host, std::move(push), Values(9, 2));
  }
  job.Run();
  EXPECT_EQ(Pull(job, 1, "w"), Values(9, 3));
}

TEST(Async, CompressedPushesShareTheirHostsResidual) {
  constexpr int kSize = 70000;  // More than one block.
  Simulation job({.ranks = {{0, 1}, {2}}, .chunk_bytes = 4096});
  CreateKey(job, "w", Values(kSize), {.mode = Mode::kAsync, .compression = {Codec::kTwoBit}});
  const size_t before = job.bytes_sent(0) + job.bytes_sent(1);
  for (const int rank : {0, 1, 2}) Send(job, rank, Verb::kPush, "w", Values(kSize, 0.3));
  job.Run();
  EXPECT_LT(job.bytes_sent(0) + job.bytes_sent(1) - before, kSize);
  EXPECT_THAT(Pull(job, 2, "w"), Each(0.5));

  Call exact = MakeCall(Verb::kPush, "w", kSize);
  exact.retry_id = 1;
  job.Submit(2, std::move(exact), Values(kSize, 0.25));
  EXPECT_THAT(Pull(job, 2, "w"), Each(0.75));
}

TEST(Async, OfTwoOptimizersSetAtOnceEveryHostGetsTheSame) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    Simulation job({.ranks = {{0}, {1}, {2}}, .seed = seed});
    CreateTable(job, "t", Async());
    job.Submit(0, SetOptimizerCall("t", Sgd{2}));
    Await(job, job.Submit(1, SetOptimizerCall("t", Sgd{3})));
    const Ids ids = {1, 2, 3, 4, 5, 6, 7, 8};
    SendRows(job, 2, Verb::kPushRows, "t", ids, Values(8, 1));
    ASSERT_THAT(Await(job, SendRows(job, 2, Verb::kPullRows, "t", ids))->values,
                ::testing::AnyOf(Values(8, -2), Values(8, -3)));
  }
}

TEST(Async, APushMayReachTheHomeBeforeTheKeyDoes) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Simulation job({.ranks = {{0}, {1}, {2}}, .seed = seed});
    const Ticket init = job.Submit(1, InitCall("w", 40, Async()), Values(40));
    job.Submit(0, InitCall("w", 40, Async()), Values(40, 1));
    while (!init->done()) ASSERT_TRUE(job.Step());
    Send(job, 1, Verb::kPush, "w", Values(40, 2));
    ASSERT_EQ(Pull(job, 1, "w"), Values(40, 3)) << seed;
  }
}

TEST(Async, ReadersAndAWorkerThatCreateOneKeyAtOnceAllGetTheSameOne) {
  for (uint64_t seed = 0; seed < 500; ++seed) {
    Simulation job({.ranks = {{0}, {1}, {2}, {}}, .seed = seed, .keep = true});
    std::vector<Ticket> inits = {job.Submit(0, InitCall("w", 1, Async()), {7})};
    for (const int host : {2, 1, 0, 1}) {
      for (uint64_t step = 0; step < seed % 7; ++step) job.Step();
      inits.push_back(job.Read(host, InitCall("w", 1, Async()), {7}));
    }
    job.Run();
    ASSERT_THAT(inits, Each(Succeeded())) << seed;
    for (const int rank : {0, 1, 2}) Send(job, rank, Verb::kPush, "w", {1});
    job.Run();
    ASSERT_THAT(Pull(job, 2, "w"), ElementsAre(10)) << seed;
  }
}

TEST(Async, AReaderChangesOnlyAsynchronousKeysOfAKeptJob) {
  for (const bool keep : {false, true}) {
    Simulation job({.ranks = {{0}}, .keep = keep});
    CreateKey(job, "w", {1}, keep ? UpdateRule() : Async());
    EXPECT_THAT(job.Read(0, MakeCall(Verb::kPush, "w", 1), {1}),
                Failed(StatusCode::kFailedPrecondition, HasSubstr("no rank")));
  }
}

TEST(Async, AJobDoesNotFinishUnderAReadersPush) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    Simulation job({.ranks = {{0}, {1}}, .seed = seed, .keep = true});
    CreateKey(job, "w", Values(64), Async());
    const Ticket push = job.Read(0, MakeCall(Verb::kPush, "w", 64), Values(64, 1));
    for (const int rank : {0, 1}) Send(job, rank, Verb::kClose);
    ASSERT_THAT(Await(job, push), Succeeded()) << seed;
    ASSERT_TRUE(job.protocol(0).over() && job.protocol(1).over());
  }
}

TEST(Staleness, APullWaitsForTheSlowestWorkerUntilThatPushesOrGoes) {
  Simulation job({.ranks = {{0}, {1, 2}}});
  CreateKey(job, "w", {0}, Async(1));
  Send(job, 0, Verb::kPush, "w", {1});
  EXPECT_THAT(Pull(job, 0, "w"), ElementsAre(1));
  const Ticket ahead = Await(job, Send(job, 0, Verb::kPushPull, "w", {1}));
  Await(job, Send(job, 1, Verb::kPush, "w", {10}));
  EXPECT_FALSE(ahead->done());
  Await(job, Send(job, 2, Verb::kClose));
  EXPECT_THAT(ahead->values, ElementsAre(12));

  const Ticket late = Await(job, Send(job, 0, Verb::kPushPull, "w", {1}));
  job.Advance(Simulation::kProgressTimeout);
  EXPECT_THAT(late,
              Failed(StatusCode::kDeadlineExceeded,
                     AllOf(HasSubstr("was applied"), HasSubstr("rank 1 (host h1) has made 1"))));
  EXPECT_THAT(Pull(job, 1, "w"), ElementsAre(13));
}

TEST(Order, CallsBeforeACloseRunThoughTheyWaitForTheirKey) {
  Simulation job({.ranks = {{0}, {1}}});
  CreateKey(job, "w", {0}, Async());
  const std::vector<Ticket> calls = {Send(job, 0, Verb::kPull, "w"),
                                     Send(job, 0, Verb::kPush, "w", {1}),
                                     Send(job, 0, Verb::kPull, "w"), Send(job, 0, Verb::kClose)};
  job.Run();
  EXPECT_THAT(calls, Each(Succeeded()));
  EXPECT_THAT(calls[0]->values, ElementsAre(0));
  EXPECT_THAT(calls[2]->values, ElementsAre(1));
}

TEST(Snapshot, KeepsTheRoundOfAKeyThatRunsAhead) {
  Simulation job({.ranks = {{0}}});
  for (const char* name : {"a", "b"}) CreateKey(job, name, {0});
  Await(job, Send(job, 0, Verb::kPush, "a", {1}));
  const Ticket snapshot = TakeSnapshot(job, 0);
  Await(job, Send(job, 0, Verb::kPush, "a", {2}));
  EXPECT_FALSE(snapshot->done());
  Await(job, Send(job, 0, Verb::kPush, "b", {10}));
  EXPECT_THAT(snapshot->values, ElementsAre(1, 10));
}

TEST(Snapshot, ATimeoutOrTheEndOfTheJobFailsItAlone) {
  Simulation job({.ranks = {{0}, {1}}});
  CreateKey(job, "a", {0});
  const Ticket impatient = TakeSnapshot(job, 1, 0);
  job.Advance(Simulation::kProgressTimeout);
  EXPECT_THAT(impatient,
              Failed(StatusCode::kDeadlineExceeded, HasSubstr("\"a\" is at round 0, not 1")));
  const Ticket last = TakeSnapshot(job, 1, 0);
  Send(job, 0, Verb::kClose);
  EXPECT_THAT(Await(job, Send(job, 1, Verb::kClose)), Succeeded());
  EXPECT_THAT(last, Failed(StatusCode::kOutOfRange, HasSubstr("ended, at round 0")));
}

}  // namespace
}  // namespace gradkv
