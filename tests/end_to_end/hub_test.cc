// Jobs of more than four daemons, which have a hub and dial most links on first use.

#include <csignal>
#include <future>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/blocking_counter.h"
#include "tests/end_to_end/elastic_run.h"
#include "tests/end_to_end/values.h"

namespace gradkv {
namespace {

constexpr int64_t kForAllOwners = 1 << 18;

TEST(HubJob, RunsAgainAndAgainWithHelpers) {
  const Cluster cluster({.daemons = 7, .flags = {"--liveness-timeout", "300"}});
  for (int run = 0; run < 3; ++run) {
    cluster.Run({.hosts = {4, 1, 2, 3, 0}}, [](Client& kv) {
      Floats large(kForAllOwners, 1);
      Floats urgent = {1};
      const Future<> behind = kv.AllReduce("large", large);
      ASSERT_OK(kv.AllReduce("urgent", urgent, {.priority = 1}));
      ASSERT_OK(behind);
      EXPECT_EQ(large, Floats(kForAllOwners, 5));
      EXPECT_EQ(urgent[0], 5);
    });
  }
  EXPECT_TRUE(cluster.BecomesEmpty());
}

TEST(HubJob, ServesAKeptTableFromAllItsHomes) {
  const Cluster cluster({.daemons = 5, .flags = {"--liveness-timeout", "300"}});
  const Job job{.hosts = {0, 1, 2, 3, 4}, .keep = true};
  std::vector<int64_t> ids(100);
  std::iota(ids.begin(), ids.end(), 0);
  cluster.Run(job, [&](Client& kv) {
    ASSERT_OK(kv.InitTable("t", 1, {.optimizer = Sgd{1}}));
    const Floats ones(ids.size(), 1);
    ASSERT_OK(kv.PushRows("t", ids, ConstTensorView(ones.data(), {std::ssize(ids), 1})));
  });
  ASSERT_TRUE(Eventually([&] { return cluster.JobOn(3).state() == v1::JobStatus::STATE_KEPT; }));
  const auto reader = Client::Connect(cluster.ReaderOptions(job, 3)).value();
  EXPECT_TRUE(AllEqual(reader->PullRows("t", ids).Wait().value(), -5));
}

struct HubLoss {
  int signal;
  int rank;
};

class LostFromHubJob : public testing::TestWithParam<HubLoss> {};

// Most of those that wait have no link to the lost daemon.
TEST_P(LostFromHubJob, IsNamedToEveryWorker) {
  const HubLoss loss = GetParam();
  const Cluster cluster(
      {.daemons = 6, .flags = {"--liveness-timeout", loss.signal == SIGSTOP ? "5" : "300"}});
  const Job job{.hosts = {1, 2, 3, 4, 5, 0}};
  absl::BlockingCounter others(5);
  cluster.RunFailing(job, [&](Client& kv) {
    ASSERT_OK(kv.Barrier());
    if (kv.rank() == loss.rank) {
      others.Wait();
      cluster.daemon(job.hosts[loss.rank]).Signal(loss.signal);
    } else {
      others.DecrementCount();
    }
    EXPECT_FAILS(kv.Barrier(), kUnavailable, absl::StrCat("rank ", loss.rank));
  });
}

INSTANTIATE_TEST_SUITE_P(, LostFromHubJob,
                         testing::Values(HubLoss{SIGKILL, 0}, HubLoss{SIGKILL, 3},
                                         HubLoss{SIGSTOP, 0}, HubLoss{SIGSTOP, 3}),
                         [](const auto& test) {
                           return absl::StrCat(test.param.signal == SIGSTOP ? "Frozen" : "Killed",
                                               test.param.rank == 0 ? "Hub" : "Spoke");
                         });

TEST(HubJob, ThatIsElasticGoesOnWithoutADaemon) {
  ElasticRun job({.daemons = 6});
  ConnectOptions options = job.OptionsFor(5);
  options.timeout = absl::Seconds(4);
  const auto orphan = Client::Connect(options).value();
  Gate gate(4);
  std::future<Trained> lost = std::async(std::launch::async, [&] {
    return Train(*orphan, {.company = 6, .before_commit = gate.Hook()});
  });
  std::vector<std::future<Trained>> survivors;
  survivors.reserve(5);
  for (int host = 0; host < 5; ++host) survivors.push_back(job.Start(host, {.company = 6}));
  ASSERT_TRUE(gate.Reached());
  job.cluster().daemon(5).Signal(SIGKILL);
  gate.Open();
  for (std::future<Trained>& survivor : survivors) job.ExpectUndisturbed(survivor.get());
  EXPECT_THROW(lost.get(), std::runtime_error);
  orphan->Close().IgnoreError();
}

}  // namespace
}  // namespace gradkv
