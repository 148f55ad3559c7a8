// Elastic jobs in which nothing dies.

#include <array>
#include <chrono>
#include <stdexcept>

#include "absl/time/clock.h"
#include "tests/end_to_end/elastic_run.h"
#include "tests/end_to_end/values.h"

namespace gradkv {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Le;
using ::testing::SizeIs;

// Runs `work` on two workers of two hosts, once both are in the steps.
void RunPair(const std::function<void(Client&)>& init, const std::function<void(Client&)>& work) {
  ElasticRun job({.daemons = 2});
  const auto run = [&](int host) {
    Client& kv = job.Connect(host);
    init(kv);
    Muster(kv, 2);
    work(kv);
  };
  std::future<void> other = std::async(std::launch::async, run, 1);
  run(0);
  other.get();
}

TEST(ElasticSteps, UndisturbedTheyEqualOneProcessAndLeaveNothingBehind) {
  ElasticRun job({.daemons = 2});
  const Regimen regimen{.company = 3, .after_commit = [](Client& kv, const Step& step) {
                          EXPECT_EQ(step.world_size, 3);
                          EXPECT_EQ(kv.world_size(), 3);
                          EXPECT_EQ(kv.rank(), step.rank);
                          EXPECT_EQ(kv.is_leader(), step.rank == 0);
                          EXPECT_FALSE(step.fresh);
                          EXPECT_EQ(step.epoch, step.number / 7);
                          EXPECT_EQ(step.is_new_epoch, step.number % 7 == 6);
                          EXPECT_EQ(step.global_size, step.is_new_epoch ? 2 : 8);
                        }};
  const auto work = [&](int host, bool over_tcp) {
    Client& kv = job.Connect(host, over_tcp);
    EXPECT_TRUE(kv.elastic() && kv.rank() == 0 && kv.world_size() == 1 && !kv.is_leader());
    Trained trained = Train(kv, regimen);
    EXPECT_OK(kv.Close());
    return trained;
  };
  std::array workers = {std::async(std::launch::async, work, 0, false),
                        std::async(std::launch::async, work, 1, false),
                        std::async(std::launch::async, work, 1, true)};
  const std::array trained = {workers[0].get(), workers[1].get(), workers[2].get()};
  job.ExpectUndisturbed(trained[0]);
  for (const Trained& one : trained) {
    EXPECT_THAT(one.committed, SizeIs(kTrainingSteps));
    EXPECT_THAT(one.failed, IsEmpty());
    EXPECT_EQ(one.samples, 100);
    EXPECT_EQ(one.weights, trained[0].weights);
  }
  EXPECT_TRUE(job.cluster().BecomesEmpty());
}

TEST(ElasticSteps, ACapGivesMicroBatchesAndAheadShowsTheNextDeal) {
  ElasticRun job({.daemons = 2});
  std::vector<int64_t> foreseen;
  Regimen capped{.company = 2, .before_commit = [&](const Step& step) {
                   EXPECT_THAT(step.micro_batches, SizeIs(step.is_new_epoch ? 1 : 2));
                   EXPECT_THAT(step.micro_batches, Each(SizeIs(Le(3))));
                   EXPECT_TRUE(step.number == 0 || step.indices == foreseen);
                   if (step.number + 1 < kTrainingSteps) foreseen = step.ahead.at(0);
                 }};
  capped.options.max_batch = 3;
  capped.options.ahead = 1;
  Regimen free{.company = 2};
  free.options.ahead = 1;
  std::future<Trained> other = job.Start(1, free);
  job.ExpectUndisturbed(Train(job.Connect(0), capped));
  other.get();
}

TEST(ElasticSteps, ANewHostGetsWeightsOptimizerStatePositionAndSharedState) {
  ElasticRun job({.daemons = 2, .started = false});
  job.cluster().Start(0);
  Gate gate(5);
  std::future<Trained> first = job.Start(0, {.shares_state = true,
                                             .before_commit = gate.Hook(),
                                             .after_commit = [](Client& kv, const Step& step) {
                                               if (step.number == 5) Muster(kv, 2);
                                             }});
  ASSERT_TRUE(gate.Reached());
  job.cluster().Start(1);
  gate.Open();
  const Trained joiner = Train(job.Connect(1), {.company = 2, .shares_state = true});
  EXPECT_THAT(joiner.committed, ElementsAre(6, 7, 8, 9, 10, 11, 12, 13));
  EXPECT_EQ(joiner.samples, 100);
  job.ExpectUndisturbed(joiner);
  const Trained founder = first.get();
  EXPECT_THAT(founder.failed, IsEmpty());
  EXPECT_EQ(founder.weights, joiner.weights);
}

TEST(ElasticSteps, TooFewWorkersPauseUntilAnotherComes) {
  ElasticRun job({.daemons = 2}, {.min_workers = 2});
  std::future<void> brief = std::async(std::launch::async, [&] {
    Client& kv = job.Connect(1);
    Muster(kv, 2);
    EXPECT_OK(kv.Close());
  });
  Client& kv = job.Connect(0);
  Muster(kv, 2);
  brief.get();
  StepsOptions impatient = kTraining;
  impatient.timeout = absl::Milliseconds(300);
  EXPECT_FAILS(kv.Steps("train", impatient).value()->Next(), kDeadlineExceeded, "min_workers");

  const Regimen regimen{.before_commit = [](const Step& step) { EXPECT_EQ(step.world_size, 2); }};
  std::future<Trained> other = job.Start(1, regimen);
  job.ExpectUndisturbed(Train(kv, regimen));
  EXPECT_THAT(other.get().committed, SizeIs(kTrainingSteps));
}

TEST(ElasticSteps, ACommitReportsAPushThatFailedUnseen) {
  ElasticRun job({.daemons = 2});
  Client& kv = job.Connect(0);
  const auto steps = kv.Steps("other", kEndless).value();
  Step step = NextOf(*steps);
  const std::vector<float> values(3);
  const Future<> push = kv.Push("", values);
  EXPECT_FALSE(step.Commit().ok());
  EXPECT_FALSE(push.Wait().ok());
  EXPECT_TRUE(step.Commit().value());
}

TEST(ElasticSteps, AJoinerWithOtherArgumentsIsRefusedAndALateOneGetsNoSteps) {
  ElasticRun job({.daemons = 2});
  Client& leader = job.Connect(0);
  {
    const auto steps = leader.Steps("other", kEndless).value();
    ASSERT_TRUE(NextOf(*steps).Commit().value());
    StepsOptions differing = kEndless;
    differing.seed = 1;
    auto refused = std::async(std::launch::async, [&] {
      return job.Connect(1).Steps("other", differing).value()->Next().status();
    });
    while (refused.wait_for(std::chrono::milliseconds(5)) != std::future_status::ready) {
      Step step = NextOf(*steps);
      EXPECT_TRUE(step.Commit().value() && step.world_size == 1);
    }
    EXPECT_FAILS(refused.get(), kInvalidArgument, "seed");
  }
  Train(leader);
  const Trained late = job.Start(1).get();
  EXPECT_THAT(late.committed, IsEmpty());
  job.ExpectUndisturbed(late);

  ConnectOptions options = job.OptionsFor(1);
  options.min_workers = 2;
  EXPECT_FAILS(Client::Connect(options), kInvalidArgument, "min_workers");
}

TEST(ElasticSteps, EachEvaluationPassCountsEverySampleOnce) {
  RunPair([](Client&) {},
          [](Client& kv) {
            for (int64_t pass = 0; pass < 2; ++pass) {
              const StepsOptions options{.size = 9,
                                         .global_batch = 4,
                                         .epochs = pass + 1,
                                         .first_epoch = pass,
                                         .shuffle = false};
              const auto steps = kv.Steps("test", options).value();
              std::vector<int32_t> seen;
              while (std::optional<Step> step = steps->Next().value()) {
                std::array<int32_t, 9> counts = {};
                for (const int64_t index : step->indices) ++counts.at(index);
                ASSERT_OK(kv.AllReduce("counts", counts));
                ASSERT_TRUE(step->Commit().value());
                for (int i = 0; i < 9; ++i) seen.insert(seen.end(), counts[i], i);
              }
              EXPECT_THAT(seen, ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8));
              Muster(kv, 2);
            }
          });
}

// With a threshold of 1, each host sends 1 only when two pushes of 0.6 have added up. A residual
// that outlived the abandoned step would make it do so one step early.
TEST(ElasticSteps, AnAbandonedOneLeavesNoRowsResidualsOrUpdatesBehind) {
  const auto init = [](Client& kv) {
    ASSERT_OK(kv.InitTable("rows", 1, {.optimizer = Sgd{1}}));
    ASSERT_OK(
        kv.Init("coarse", Floats(8), {.optimizer = Sgd{1}, .compression = {Codec::kTwoBit, 1}}));
    ASSERT_OK(kv.Init("grouped", Floats(1), {.optimizer = Sgd{1}, .group = Group{"model"}}));
  };
  RunPair(init, [](Client& kv) {
    const std::vector<int64_t> ids = {7, 1'000'003, 7};
    const auto begin = [&](StepStream& steps) {
      Step step = NextOf(steps);
      EXPECT_OK(kv.PushRows("rows", ids, Floats{1, 2, 3}));
      EXPECT_OK(kv.PushRows("rows", ids, Floats{1, 0, 0}));
      EXPECT_OK(kv.Push({"coarse", "grouped"}, {Floats(8, 0.6), Floats{1.5}}));
      EXPECT_OK(kv.Barrier());
      return step;
    };
    auto steps = kv.Steps("train", kEndless).value();
    if (Step step = begin(*steps); step.is_leader) {
      steps = kv.Steps("train", kEndless).value();
    } else {
      EXPECT_FALSE(step.Commit().value());
    }
    for (int number = 0; number < 2; ++number) {
      Step step = begin(*steps);
      EXPECT_EQ(step.number, number);
      ASSERT_TRUE(step.Commit().value());
      EXPECT_DOUBLE_EQ(step.groups.at("model").grad_norm, 3);
      const double done = number + 1;
      EXPECT_THAT(NumbersOf(kv.PullRows("rows", ids).Wait().value()),
                  ElementsAre(-10 * done, -4 * done, -10 * done));
      EXPECT_TRUE(AllEqual(kv.Pull("coarse").Wait().value(), -2 * number));
      EXPECT_TRUE(AllEqual(kv.Pull("grouped").Wait().value(), -3 * done));
    }
  });
}

TEST(ElasticSteps, MisuseFailsAlone) {
  ElasticRun job({});
  Client& kv = job.Connect(0);
  Floats x = {1};
  ASSERT_OK(kv.Init("w", x));
  ASSERT_OK(kv.Init("async", x, {.mode = Mode::kAsync}));
  for (const absl::Status& refusal :
       {StatusOf(kv.Push("w", x)), StatusOf(kv.AllReduce("x", x)), StatusOf(kv.Barrier()),
        StatusOf(kv.PushPull("w", x, x)), StatusOf(kv.Delete("w")), StatusOf(kv.Broadcast(x)),
        StatusOf(kv.Gather(x)), StatusOf(kv.Batches("b", {.size = 4, .global_batch = 2})),
        kv.Save("here"), kv.Load("here")}) {
    EXPECT_FAILS(refusal, kFailedPrecondition);
  }
  EXPECT_FAILS(kv.Steps("s", {.size = 4}), kInvalidArgument, "\"s\"", "global_batch");
  EXPECT_FAILS(kv.Steps("s", {.size = 4, .global_batch = 2, .max_batch = 0}), kInvalidArgument,
               "max_batch");
  EXPECT_FAILS(kv.ShareState(nullptr, nullptr), kInvalidArgument);

  const auto steps = kv.Steps("s", kEndless).value();
  Step first = NextOf(*steps);
  EXPECT_FAILS(kv.Push("async", x), kFailedPrecondition, "\"async\"");
  ASSERT_OK(kv.Push("w", Floats{5}));
  EXPECT_FAILS(kv.Pull("w"), kFailedPrecondition, "\"w\"");
  EXPECT_FAILS(steps->Next(), kFailedPrecondition, "step 0", "Commit");
  EXPECT_TRUE(first.Commit().value());
  Step second = NextOf(*steps);
  EXPECT_FAILS(first.Commit(), kFailedPrecondition, "has had its Commit");
  EXPECT_TRUE(second.Commit().value());
  EXPECT_TRUE(AllEqual(kv.Pull("w").Wait().value(), 5));
  EXPECT_OK(kv.Close());
  EXPECT_FAILS(steps->Next(), kFailedPrecondition, "closed");

  job.cluster().Run({.hosts = {0}, .name = "fixed"}, [](Client& fixed) {
    EXPECT_TRUE(fixed.is_leader() && !fixed.elastic());
    EXPECT_FAILS(fixed.Steps("s", kEndless), kFailedPrecondition, "elastic");
  });
}

TEST(ElasticSteps, AWorkerThatDropsOutOfThemIsReplacedAndOneThatClosesEndsTheJob) {
  ElasticRun job({});
  const auto take_one = [&](const std::function<void(Client&)>& then) {
    const auto kv = Client::Connect(job.OptionsFor(0)).value();
    const auto steps = kv->Steps("train", kEndless).value();
    Step step = NextOf(*steps);
    EXPECT_TRUE(step.fresh || step.number == 0);
    EXPECT_TRUE(step.Commit().value());
    then(*kv);
    return step.number;
  };
  const auto close = [](Client& kv) { EXPECT_OK(kv.Close()); };
  EXPECT_EQ(take_one([](Client&) {}), 0);
  try {
    const auto kv = Client::Connect(job.OptionsFor(0)).value();
    throw std::runtime_error("before any step");
  } catch (const std::runtime_error&) {
    EXPECT_EQ(take_one(close), 1);
  }
  EXPECT_EQ(take_one(close), 0);
}

TEST(ElasticSteps, ASlowWorkerIsWaitedFor) {
  ElasticRun job({.daemons = 2, .flags = {"--liveness-timeout", "3"}});
  std::future<Trained> slow = job.Start(1, {.company = 2, .before_commit = [](const Step& step) {
                                              if (step.number == 3)
                                                absl::SleepFor(absl::Seconds(5));
                                            }});
  EXPECT_THAT(Train(job.Connect(0), {.company = 2}).failed, IsEmpty());
  EXPECT_THAT(slow.get().committed, SizeIs(kTrainingSteps));
}

TEST(ElasticSteps, OneThatMissesTheProgressTimeoutIsDismissedAndComesBack) {
  ElasticRun job({.daemons = 2, .flags = {"--progress-timeout", "3"}});
  Gate gate(3);
  std::future<Trained> stuck = job.Start(1, {.company = 2, .before_commit = gate.Hook()});
  const Trained punctual = Train(job.Connect(0), {.company = 2});
  EXPECT_THAT(punctual.failed, ElementsAre(3));
  job.ExpectUndisturbed(punctual);
  gate.Open();
  const Trained dismissed = stuck.get();
  EXPECT_THAT(dismissed.failed, ElementsAre(3));
  EXPECT_EQ(dismissed.weights, punctual.weights);
}

}  // namespace
}  // namespace gradkv
