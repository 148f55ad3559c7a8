// Connecting, and the life of a job.

#include <fstream>
#include <future>
#include <thread>

#include "tests/end_to_end/checks.h"
#include "tests/end_to_end/cluster.h"
#include "tests/end_to_end/values.h"

namespace gradkv {
namespace {

using Connection = std::future<absl::StatusOr<std::unique_ptr<Client>>>;

Connection ConnectInBackground(const ConnectOptions& options) {
  return std::async(std::launch::async, [options] { return Client::Connect(options); });
}

bool Forming(const Cluster& cluster, int host) {
  return Eventually([&] { return cluster.JobOn(host).state() == v1::JobStatus::STATE_FORMING; });
}

TEST(Connect, SaysHowToStartAMissingDaemon) {
  const Cluster cluster({.started = false});
  EXPECT_FAILS(
      Client::Connect({.address = cluster.UnixAddress(0), .timeout = absl::Milliseconds(500)}),
      kUnavailable, cluster.UnixAddress(0), "No such file", "gradkv serve --socket");
}

TEST(Connect, FailsAtOnceWithoutTheRightToken) {
  const Cluster cluster;
  ConnectOptions options = cluster.WorkerOptions({.hosts = {0}, .over_tcp = {0}}, 0);
  options.timeout = absl::InfiniteDuration();
  EXPECT_OK(Client::Connect(options));
  options.token_file = cluster.Path("wrong");
  std::ofstream(options.token_file) << "wrong\n";
  EXPECT_FAILS(Client::Connect(options), kUnauthenticated, "refused", "GRADKV_TOKEN_FILE");
  options.token_file = "";
  EXPECT_FAILS(Client::Connect(options), kUnauthenticated, "needs a token", "GRADKV_TOKEN_FILE");
}

TEST(Connect, WorksInAnyStartOrder) {
  Cluster cluster({.daemons = 3, .started = false});
  const std::jthread workers([&] { cluster.ExpectServes({.hosts = {0, 1, 2, 2}}); });
  for (const int host : {2, 1}) {
    cluster.Start(host);
    EXPECT_TRUE(Forming(cluster, host));
  }
  cluster.Start(0);
}

class Jobs : public testing::Test {
 protected:
  ConnectOptions Worker(int host, int rank, int world_size) const {
    return cluster_.WorkerOptions({.hosts = std::vector<int>(world_size, host)}, rank);
  }

  // Returns the exit code.
  int Drop(int host) const {
    return Process({kGradkv, "drop", "job", "--address", cluster_.UnixAddress(host)},
                   cluster_.Path("drop.log"))
        .Wait();
  }

  // Connects rank 0 of 2 to daemon 0, expects `intruder` to be refused, and completes the job.
  void ExpectRefusedWhileForming(const ConnectOptions& intruder, absl::StatusCode code,
                                 const Words& words) const {
    Connection first = ConnectInBackground(Worker(0, 0, 2));
    ASSERT_TRUE(Forming(cluster_, 0));
    EXPECT_TRUE(Fails(Client::Connect(intruder).status(), code, words));
    const auto second = Client::Connect(Worker(1, 1, 2));
    EXPECT_OK(second);
    EXPECT_OK(first.get());
  }

  const Cluster cluster_{{.daemons = 2}};
};

TEST_F(Jobs, ADuplicateRankIsRefused) {
  for (const int host : {0, 1}) {
    ExpectRefusedWhileForming(Worker(host, 0, 2), absl::StatusCode::kAlreadyExists, {"rank 0"});
    ASSERT_TRUE(cluster_.BecomesEmpty());
  }
}

TEST_F(Jobs, AnotherWorldSizeIsRefused) {
  ExpectRefusedWhileForming(Worker(1, 1, 3), absl::StatusCode::kInvalidArgument, {"2", "3"});
}

TEST_F(Jobs, AConnectTimeoutNamesTheMissingRankAndLeavesNothing) {
  ConnectOptions options = Worker(1, 0, 2);
  options.timeout = absl::Seconds(1.5);
  EXPECT_FAILS(Client::Connect(options), kDeadlineExceeded, "rank 1");
  EXPECT_TRUE(cluster_.BecomesEmpty());
  cluster_.ExpectServes({.hosts = {0, 1, 1}});
}

TEST_F(Jobs, TheSameScriptStartsAfreshEachTime) {
  for (int run = 0; run < 5; ++run) cluster_.ExpectServes({.hosts = {0, 1, 0}});
  cluster_.ExpectServes({.hosts = {1}});
  EXPECT_TRUE(cluster_.BecomesEmpty());
}

TEST_F(Jobs, AFastRankMayComeBackBeforeTheOthersHaveClosed) {
  const Job job{.hosts = {0, 1, 1}};
  std::vector<std::jthread> ranks;
  ranks.reserve(3);
  for (const int rank : {0, 1, 2}) {
    ranks.emplace_back([&, rank] {
      for (int run = 0; run < 10; ++run) {
        const auto kv = Client::Connect(cluster_.WorkerOptions(job, rank));
        ASSERT_OK(kv);
        Floats x = {static_cast<float>(run)};
        ASSERT_OK((*kv)->Init("w", x, {.optimizer = Sgd{1}}));
        ASSERT_OK((*kv)->PushPull("w", x, x));
        EXPECT_EQ(x[0], -2 * run);
        EXPECT_OK((*kv)->Close());
      }
    });
  }
}

TEST_F(Jobs, RunSideBySideAndFailAlone) {
  cluster_.Run({.hosts = {0, 1}, .name = "long"}, [&](Client& kv) {
    ASSERT_OK(kv.Init("w", Floats{0}));
    if (kv.rank() == 0) {
      const std::jthread other([&] { cluster_.ExpectServes({.hosts = {1, 0, 1}, .name = "a"}); });
      cluster_.RunFailing({.hosts = {1, 0}, .name = "b"}, [](Client& doomed) {
        Floats x(1 + doomed.rank());
        EXPECT_FAILS(doomed.AllReduce("x", x), kAborted);
      });
    }
    Floats x = {1};
    ASSERT_OK(kv.PushPull("w", x, x));
    EXPECT_EQ(x[0], 2);
  });
  EXPECT_TRUE(cluster_.BecomesEmpty());
}

TEST_F(Jobs, AKeptJobGoesOnUntilItIsDropped) {
  const Job job{.hosts = {0, 1, 1}, .keep = true};
  for (int run = 1; run <= 2; ++run) {
    cluster_.Run(job, [&](Client& kv) {
      ASSERT_OK(kv.Init("w", Floats(kLarge, 0), {.optimizer = Sgd{1}}));
      if (kv.rank() == 0 && run == 2) {
        EXPECT_NE(Drop(0), 0);
      }
      ASSERT_OK(kv.Push("w", Floats(kLarge, 1)));
    });
    for (const int host : {0, 1}) {
      EXPECT_TRUE(
          Eventually([&] { return cluster_.JobOn(host).state() == v1::JobStatus::STATE_KEPT; }));
      const auto reader = Client::Connect(cluster_.ReaderOptions(job, host)).value();
      EXPECT_TRUE(AllEqual(reader->Pull("w").Wait().value(), -3 * run));
      EXPECT_EQ(reader->Keys().value().at(0).round, run);
    }
  }
  EXPECT_EQ(Drop(1), 0);
  EXPECT_TRUE(cluster_.BecomesEmpty());
  EXPECT_NE(Drop(1), 0);
  cluster_.ExpectServes({.hosts = job.hosts});
}

}  // namespace
}  // namespace gradkv
