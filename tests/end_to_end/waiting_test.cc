// Workers that leave, close, disagree or do not come.

#include <functional>
#include <thread>

#include "absl/synchronization/blocking_counter.h"
#include "absl/synchronization/notification.h"
#include "tests/end_to_end/checks.h"
#include "tests/end_to_end/cluster.h"
#include "tests/end_to_end/values.h"

namespace gradkv {
namespace {

class Waiting : public testing::Test {
 protected:
  const Cluster cluster_{{.daemons = 3}};
  const Job job_{.hosts = {0, 1, 2, 1}};
};

// Rank r has r + 1 batches, so first rank 0 and the coordinator's whole host go, then the others.
TEST_F(Waiting, WorkersWithFewerBatchesLeave) {
  cluster_.Run(job_, [](Client& kv) {
    ASSERT_OK(kv.Init("w", Floats(kLarge, 0), {.optimizer = Sgd{1}}));
    double expected = 0;
    for (int round = 0; round <= kv.rank(); ++round) {
      Floats x(kLarge, 1);
      ASSERT_OK(kv.PushPull("w", x, x));
      expected -= kv.world_size() - round;
      EXPECT_TRUE(AllEqual(x, expected));
      Floats mean = {static_cast<float>(kv.rank())};
      ASSERT_OK(kv.AllReduce("mean", mean, {.reduce = Reduce::kMean}));
      EXPECT_FLOAT_EQ(mean[0], (round + 3) / 2.0);
      ASSERT_OK(kv.Barrier());
    }
    EXPECT_OK(kv.Leave());
  });
  EXPECT_TRUE(cluster_.BecomesEmpty());
}

TEST_F(Waiting, AWorkerThatLeftCanStillPullButNotPush) {
  cluster_.Run(job_, [](Client& kv) {
    const Floats ones(kLarge, 1);
    ASSERT_OK(kv.Init("w", ones, {.optimizer = Sgd{1}}));
    kv.Push("w", ones);
    if (kv.rank() == 0 || kv.rank() == 3) {
      ASSERT_OK(kv.Leave());
      ASSERT_OK(kv.Leave());
      EXPECT_FAILS(kv.Push("w", ones), kFailedPrecondition, "left");
      EXPECT_FAILS(kv.Barrier(), kFailedPrecondition, "left");
    } else {
      for (int round = 0; round < 3; ++round) kv.Push("w", ones);
    }
    EXPECT_TRUE(Eventually([&] { return AllEqual(kv.Pull("w").Wait().value(), 1 - 4 - 3 * 2); }));
  });
}

TEST_F(Waiting, TheLowestRankThatStaysSuppliesNewKeys) {
  cluster_.Run(job_, [](Client& kv) {
    if (kv.rank() == 0) {
      EXPECT_OK(kv.Leave());
      return;
    }
    const Floats mine(kLarge, static_cast<float>(kv.rank()));
    ASSERT_OK(kv.Init("late", mine));
    EXPECT_TRUE(AllEqual(kv.Pull("late").Wait().value(), 1));
    const std::vector<Tensor> all = kv.Gather(mine, {.root = 2}).Wait().value();
    if (kv.rank() == 2) {
      ASSERT_EQ(all.size(), 4);
      EXPECT_EQ(all[0].spec().ToString(), "float32[0]");
      EXPECT_TRUE(BitsOf(all[3]) == BitsOf(Floats(kLarge, 3)));
    }
    EXPECT_FAILS(kv.Broadcast(mine, {.root = 0}), kFailedPrecondition, "left");
    ASSERT_OK(kv.Delete("late"));
  });
}

TEST_F(Waiting, ARoundThatNeedsAClosedWorkerEndsTheJob) {
  const Job job{.hosts = job_.hosts, .elsewhere = {2}};
  const std::jthread quitter([&] {
    const auto kv = Client::Connect(cluster_.WorkerOptions(job, 2)).value();
    EXPECT_OK(kv->Init("w", Floats{0}));
    EXPECT_OK(kv->Push("w", Floats{1}));
    kv->Close().IgnoreError();  // The others may already be waiting for it.
  });
  cluster_.RunFailing(job, [](Client& kv) {
    ASSERT_OK(kv.Init("w", Floats{0}));
    const Future<> first = kv.Push("w", Floats{1});
    // Another host's second push may end the job while this one's first is still on its way.
    if (!first.Wait().ok()) {
      EXPECT_FAILS(first, kAborted, "\"w\"", "round 2", "rank 2");
    }
    EXPECT_FAILS(kv.Push("w", Floats{1}), kAborted, "\"w\"", "round 2", "rank 2");
  });
}

TEST_F(Waiting, CloseFlushes) {
  std::vector<Floats> results(job_.hosts.size(), Floats(kLarge, 1));
  cluster_.Run(job_, [&](Client& kv) { kv.AllReduce("x", results[kv.rank()]); });
  for (const Floats& result : results) EXPECT_TRUE(AllEqual(result, 4));
}

TEST_F(Waiting, CloseReportsAFailureThatNobodyWaitedFor) {
  const ConnectOptions alone = cluster_.WorkerOptions({.hosts = {0}}, 0);
  auto kv = Client::Connect(alone).value();
  EXPECT_FAILS(kv->Pull("seen"), kNotFound);
  kv->Pull("unseen");
  EXPECT_FAILS(kv->Close(), kNotFound, "\"unseen\"");
  EXPECT_FAILS(kv->Barrier(), kFailedPrecondition, "closed");
  EXPECT_FAILS(kv->Empty({1}), kFailedPrecondition, "closed");

  kv = Client::Connect(alone).value();
  kv->Push("forgotten", Floats{1});
  testing::internal::CaptureStderr();
  kv = nullptr;
  EXPECT_NE(testing::internal::GetCapturedStderr().find("\"forgotten\""), std::string::npos);
}

TEST_F(Waiting, CallsThatDifferByRankEndTheJob) {
  using Call = std::function<Future<>(Client&, Floats&)>;
  const Call usual = [](Client& kv, Floats& x) { return kv.AllReduce("x", x); };
  const std::vector<Call> others = {
      [](Client& kv, Floats& x) { return kv.AllReduce("x", TensorView(x.data(), {10})); },
      [](Client& kv, Floats& x) { return kv.AllReduce("x", TensorView(x.data(), {1, kLarge})); },
      [](Client& kv, Floats& x) { return kv.AllReduce("x", x, {.reduce = Reduce::kMean}); },
      [](Client& kv, Floats&) { return kv.Barrier({.name = "x"}); }};
  for (const Call& other : others) {
    for (const std::vector<int>& hosts : {std::vector{0, 0}, {1, 2}}) {
      cluster_.RunFailing({.hosts = hosts}, [&](Client& kv) {
        Floats x(kLarge, 1);
        EXPECT_FAILS((kv.rank() == 1 ? other : usual)(kv, x), kAborted, "\"x\"", "round 1",
                     "rank 1");
        EXPECT_FAILS(kv.Init("later", x), kAborted, "\"x\"", "rank 1");
      });
    }
  }
  EXPECT_TRUE(cluster_.BecomesEmpty());
}

// Rank 3 stays away until the others have failed.
void ExpectTimeoutNamingRankThree(const Cluster& cluster, const PushOptions& options) {
  absl::BlockingCounter waiting(3);
  cluster.RunFailing({.hosts = {0, 1, 2, 1}}, [&](Client& kv) {
    const Floats x(kLarge, 1);
    const CallOptions patient{.timeout = absl::Seconds(30)};
    EXPECT_OK(kv.Init("w", x, {.timeout = patient.timeout}));
    EXPECT_OK(kv.Push("w", x, {.timeout = patient.timeout}));
    EXPECT_OK(kv.Barrier({.timeout = patient.timeout}));
    if (kv.rank() == 3) waiting.Wait();
    EXPECT_FAILS(kv.Push("w", x, options), kDeadlineExceeded, "\"w\"", "round 2", "rank 3");
    if (kv.rank() != 3) waiting.DecrementCount();
  });
}

TEST_F(Waiting, ACallsTimeoutNamesTheMissingRank) {
  ExpectTimeoutNamingRankThree(cluster_, {.timeout = absl::Seconds(1.5)});
}

TEST_F(Waiting, APullsTimeoutBoundsItsWaitForThePush) {
  absl::Notification failed;
  cluster_.RunFailing({.hosts = {0, 1}}, [&](Client& kv) {
    if (kv.rank() == 1) {
      failed.WaitForNotification();
      EXPECT_FAILS(kv.Barrier(), kDeadlineExceeded, "\"w\"", "rank 1");
      return;
    }
    EXPECT_OK(kv.Init("w", Floats{0}));
    kv.Push("w", Floats{1}, {.timeout = absl::InfiniteDuration()});
    EXPECT_FAILS(kv.Pull("w", {.timeout = absl::Milliseconds(200)}), kDeadlineExceeded, "\"w\"",
                 "round 1", "rank 1");
    failed.Notify();
  });
}

TEST(ProgressTimeout, NamesTheMissingRank) {
  ExpectTimeoutNamingRankThree(Cluster({.daemons = 3, .flags = {"--progress-timeout", "1.5"}}), {});
}

TEST_F(Waiting, AnInitThatRankZeroDoesNotComeToFailsAlone) {
  cluster_.Run(job_, [](Client& kv) {
    if (kv.rank() == 2) {
      EXPECT_FAILS(kv.Init("w", Floats{2}, {.timeout = absl::Milliseconds(100)}), kDeadlineExceeded,
                   "\"w\"", "rank 0");
    }
    ASSERT_OK(kv.Barrier());
    ASSERT_OK(kv.Init("w", Floats{static_cast<float>(kv.rank())}));
    EXPECT_TRUE(AllEqual(kv.Pull("w").Wait().value(), 0));
  });
}

}  // namespace
}  // namespace gradkv
