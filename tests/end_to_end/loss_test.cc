// Workers and daemons that are killed or frozen.

#include <csignal>
#include <functional>
#include <optional>
#include <string>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/blocking_counter.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "tests/end_to_end/checks.h"
#include "tests/end_to_end/cluster.h"
#include "tests/end_to_end/values.h"
#include "tests/end_to_end/victim.h"

namespace gradkv {
namespace {

constexpr int kLivenessSeconds = 3;

// Half of the progress timeout, and far more than the liveness timeout.
constexpr absl::Duration kPromptly = absl::Seconds(30);

// A death is noticed with no timeout at all.
ClusterOptions Noticing(int signal, int daemons) {
  return {
      .daemons = daemons,
      .flags = {"--liveness-timeout", absl::StrCat(signal == SIGSTOP ? kLivenessSeconds : 300)}};
}

std::string SignalName(int signal) {
  return signal == SIGSTOP ? "Frozen" : signal == SIGKILL ? "Killed" : "Terminated";
}

Floats Ones() { return Floats(kVictimElements, 1); }

void DoTwoRounds(Client& kv) {
  ASSERT_OK(kv.Init("w", Ones(), kVictimRule));
  for (int round = 1; round <= 2; ++round) ASSERT_OK(kv.Push("w", Ones()));
}

Words VictimCommand(const Cluster& cluster, const Job& job, const std::string& mode) {
  const int rank = *job.elsewhere.begin();
  return {"tests/end_to_end/victim", cluster.UnixAddress(job.hosts[rank]), absl::StrCat(rank),
          absl::StrCat(job.hosts.size()), mode};
}

// Runs `survive` on the other ranks, and signals the victim once it is ready.
void RunWithVictim(
    const Cluster& cluster, const Job& job, int signal, const std::string& mode,
    const std::function<void(Client&)>& survive,
    const std::function<void()>& after_signal = [] {}) {
  const Process victim(VictimCommand(cluster, job, mode), cluster.Path("victim.log"));
  absl::Time signalled;
  {
    const std::jthread survivors([&] { cluster.RunFailing(job, survive); });
    EXPECT_TRUE(Eventually([&] { return absl::StrContains(victim.Output(), "ready"); }))
        << victim.Output();
    // The victim's push is answered by its own daemon, which may be ahead of the others.
    for (const int host : job.hosts) {
      EXPECT_TRUE(Eventually([&] {
        const auto reader = Client::Connect(cluster.ReaderOptions(job, host)).value();
        return reader->Keys().value().back().round >= 2;
      }));
    }
    victim.Signal(signal);
    signalled = absl::Now();
    after_signal();
  }
  EXPECT_LT(absl::Now() - signalled, kPromptly);
  // The victim's process, frozen or dead, and its child are still there.
  cluster.ExpectServes({.hosts = job.hosts});
  EXPECT_TRUE(cluster.BecomesEmpty());
}

void ExpectRankTwoLostInRoundThree(Client& kv) {
  DoTwoRounds(kv);
  EXPECT_FAILS(kv.Push("w", Ones()), kUnavailable, "\"w\"", "round 3", "rank 2");
  EXPECT_FAILS(kv.Barrier(), kUnavailable, "rank 2");
}

class LostWorker : public testing::TestWithParam<int> {};

TEST_P(LostWorker, IsNamedToEverySurvivor) {
  const Cluster cluster(Noticing(GetParam(), 3));
  RunWithVictim(cluster, {.hosts = {0, 1, 1, 2}, .over_tcp = {3}, .elsewhere = {2}}, GetParam(),
                "stall", ExpectRankTwoLostInRoundThree);
}

INSTANTIATE_TEST_SUITE_P(, LostWorker, testing::Values(SIGKILL, SIGSTOP),
                         [](const auto& test) { return SignalName(test.param); });

TEST(FrozenWorker, IsNoticedThoughAnswersFillItsSocket) {
  const Cluster cluster(Noticing(SIGSTOP, 1));
  absl::Notification frozen;
  const auto survive = [&](Client& kv) {
    DoTwoRounds(kv);
    SmallKeys small;
    ASSERT_OK(small.Init(kv));
    frozen.WaitForNotification();
    const Future<> answered = small.PushPull(kv);
    EXPECT_FAILS(kv.Push("w", Ones()), kUnavailable, "\"w\"", "round 3", "rank 1");
    answered.Wait().IgnoreError();  // On a slow machine the loss may come first.
  };
  RunWithVictim(cluster, {.hosts = {0, 0}, .elsewhere = {1}}, SIGSTOP, "flood", survive,
                [&] { frozen.Notify(); });
}

TEST(KilledWorker, IsNoticedThoughItsForkedChildLives) {
  const Cluster cluster(Noticing(SIGKILL, 2));
  RunWithVictim(cluster, {.hosts = {0, 1, 1}, .elsewhere = {2}}, SIGKILL, "fork",
                ExpectRankTwoLostInRoundThree);
}

TEST(KilledWorker, InMidRoundLeavesNoHalfUpdatedKeyToRead) {
  const Cluster cluster(Noticing(SIGKILL, 3));
  const Job job{.hosts = {0, 1, 2}, .elsewhere = {2}};
  RunWithVictim(cluster, job, SIGKILL, "push", [&](Client& kv) {
    const auto reader = Client::Connect(cluster.ReaderOptions(job, kv.rank())).value();
    DoTwoRounds(kv);
    const Floats ones = Ones();
    absl::Status status;
    int round = 2;
    for (; status.ok(); ++round) status = kv.Push("w", ones).Wait();
    EXPECT_FAILS(status, kUnavailable, "\"w\"", absl::StrCat("round ", round), "rank 2");

    if (const absl::StatusOr<Tensor> value = reader->Pull("w").Wait(); value.ok()) {
      EXPECT_TRUE(AllEqual(*value, value->values<float>()[0]));
    } else {
      EXPECT_TRUE(absl::IsDataLoss(value.status()) || absl::IsUnavailable(value.status()))
          << value.status();
    }
    reader->Close().IgnoreError();
  });
}

struct DaemonLoss {
  int signal;
  int host;
};

class LostDaemon : public testing::TestWithParam<DaemonLoss> {};

// The daemon's own worker, and rank 3, push after the loss. The other two are waiting by then.
TEST_P(LostDaemon, IsNamedByItsRankToEveryWorker) {
  const int signal = GetParam().signal;
  const int host = GetParam().host;
  Cluster cluster(Noticing(signal, 3));
  const Job job{.hosts = {2, 0, 1, 2}, .over_tcp = {0}};
  const int lost_rank = host + 1;
  absl::BlockingCounter others(3);
  absl::Notification lost;
  absl::Time signalled;
  cluster.RunFailing(job, [&](Client& kv) {
    DoTwoRounds(kv);
    std::optional<Future<>> push;
    if (kv.rank() == lost_rank) {
      others.Wait();
      cluster.daemon(host).Signal(signal);
      signalled = absl::Now();
      lost.Notify();
    } else {
      if (kv.rank() != 3) push = kv.Push("w", Ones());
      others.DecrementCount();
    }
    lost.WaitForNotification();
    const std::string rank = absl::StrCat("rank ", lost_rank);
    EXPECT_FAILS(push ? *push : kv.Push("w", Ones()), kUnavailable, "\"w\"", "round 3", rank);
    EXPECT_FAILS(kv.Barrier(), kUnavailable, rank);
  });
  EXPECT_LT(absl::Now() - signalled, kPromptly);

  if (signal == SIGSTOP) {
    cluster.daemon(host).Signal(SIGCONT);
  } else {
    if (host != 0) cluster.ExpectServes({.hosts = {0, 2}});
    cluster.Start(host);
  }
  cluster.AwaitMembers();
  cluster.ExpectServes(job);
  EXPECT_TRUE(cluster.BecomesEmpty());
}

INSTANTIATE_TEST_SUITE_P(, LostDaemon,
                         testing::Values(DaemonLoss{SIGKILL, 1}, DaemonLoss{SIGSTOP, 1},
                                         DaemonLoss{SIGTERM, 1}, DaemonLoss{SIGKILL, 0},
                                         DaemonLoss{SIGSTOP, 0}),
                         [](const auto& test) {
                           return SignalName(test.param.signal) +
                                  (test.param.host == 0 ? "Coordinator" : "");
                         });

// No ping gets through a full socket, so gRPC alone would never notice.
TEST(FrozenDaemon, FailsAWorkerThatHasFilledItsSocket) {
  const Cluster cluster(Noticing(SIGSTOP, 1));
  SmallKeys small;
  const Floats large(10'000'000, 1);
  const auto local = Client::Connect(cluster.WorkerOptions({.hosts = {0}}, 0)).value();
  const auto remote =
      Client::Connect(cluster.WorkerOptions({.hosts = {0}, .name = "tcp", .over_tcp = {0}}, 0))
          .value();
  ASSERT_OK(small.Init(*local));
  ASSERT_OK(remote->Init("large", large));

  cluster.daemon(0).Signal(SIGSTOP);
  const Future<> many = small.PushPull(*local);
  const Future<> one = remote->Push("large", large);
  EXPECT_FAILS(many, kUnavailable, "round 1", "rank 0", cluster.UnixAddress(0));
  EXPECT_FAILS(one, kUnavailable, "\"large\", round 1", "rank 0", "127.0.0.1");
  EXPECT_FAILS(local->Close(), kUnavailable);
  EXPECT_FAILS(remote->Close(), kUnavailable);
}

TEST(SlowWorker, IsNotTakenForDead) {
  const Cluster cluster(Noticing(SIGSTOP, 2));
  cluster.Run({.hosts = {0, 1, 1}, .over_tcp = {2}}, [](Client& kv) {
    if (kv.rank() != 0) absl::SleepFor(absl::Seconds(2 * kLivenessSeconds));
    Floats x = {1};
    ASSERT_OK(kv.AllReduce("x", x));
    EXPECT_EQ(x[0], 3);
  });
}

}  // namespace
}  // namespace gradkv
