// Asynchronous keys: staleness, retries, and readers that write.

#include <algorithm>
#include <memory>

#include "tests/end_to_end/checks.h"
#include "tests/end_to_end/cluster.h"
#include "tests/end_to_end/values.h"

namespace gradkv {
namespace {

class Async : public testing::Test {
 protected:
  std::unique_ptr<Client> Reader(const Job& job, int host) const {
    return Client::Connect(cluster_.ReaderOptions(job, host)).value();
  }

  const Cluster cluster_{{.daemons = 4}};
  const Job job_{.hosts = {1, 0, 2, 1}, .over_tcp = {3}};
};

TEST_F(Async, EveryPushIsAddedOnceAndPullsAreWhole) {
  cluster_.Run(job_, [](Client& kv) {
    ASSERT_OK(kv.Init("w", Floats(kLarge, 0), {.mode = Mode::kAsync}));
    const Floats ones(kLarge, 1);
    Floats seen(kLarge, 0);
    for (int push = 0; push < 3 * kv.rank(); ++push) {
      const float before = seen[0];
      if (push % 2 == 0) kv.Push("w", ones);
      ASSERT_OK(push % 2 == 0 ? kv.Pull("w", seen) : kv.PushPull("w", ones, seen));
      EXPECT_GT(seen[0], before);
      EXPECT_TRUE(AllEqual(seen, seen[0]));
    }
    ASSERT_OK(kv.Barrier());
    EXPECT_TRUE(AllEqual(kv.Pull("w").Wait().value(), 3 + 6 + 9));
  });
}

TEST_F(Async, ARetryChangesNothingFromAnyWorker) {
  cluster_.Run(job_, [](Client& kv) {
    const Floats ones(5000, 1);
    const std::vector<int64_t> ids = {7, -1, 1000, 12};
    ASSERT_OK(kv.Init("w", ones, {.mode = Mode::kAsync}));
    ASSERT_OK(kv.InitTable("t", 1, {.mode = Mode::kAsync}));
    const uint64_t own = 100 + kv.rank();
    for (const uint64_t id : {own, uint64_t{5}, own, uint64_t{0}, uint64_t{0}}) {
      ASSERT_OK(kv.Push("w", ones, {.retry_id = id}));
      ASSERT_OK(kv.PushRows("t", ids, Floats(4, 1), {.retry_id = id}));
    }
    ASSERT_OK(kv.Barrier());
    EXPECT_TRUE(AllEqual(kv.Pull("w").Wait().value(), 1 + 4 + 1 + 8));
    EXPECT_TRUE(AllEqual(kv.PullRows("t", ids).Wait().value(), 4 + 1 + 8));
  });
}

TEST_F(Async, NoWorkerReadsFurtherAheadThanTheStaleness) {
  cluster_.Run(job_, [](Client& kv) {
    // Each element counts one rank's pushes.
    Floats counts(4, 0);
    ASSERT_OK(kv.Init("w", counts, {.mode = Mode::kAsync, .staleness = 2}));
    Floats mine(4, 0);
    mine[kv.rank()] = 1;
    for (int pushes = 1; pushes <= 30; ++pushes) {
      if (kv.rank() == 2 && pushes == 10) break;
      ASSERT_OK(kv.PushPull("w", mine, counts));
      EXPECT_EQ(counts[kv.rank()], pushes);
      for (const int rank : {0, 1, 3}) EXPECT_GE(counts[rank], pushes - 2);
      EXPECT_GE(counts[2], std::min(pushes - 2, 9));
    }
    ASSERT_OK(kv.Leave());
  });
}

TEST_F(Async, APullThatWaitsInVainNamesTheRankAndFailsAlone) {
  cluster_.Run({.hosts = {0, 1}}, [](Client& kv) {
    const Floats one = {1};
    ASSERT_OK(kv.Init("w", Floats{0}, {.mode = Mode::kAsync, .staleness = 1}));
    if (kv.rank() == 1) {
      ASSERT_OK(kv.Barrier());
      ASSERT_OK(kv.Push("w", one));
      return;
    }
    ASSERT_OK(kv.Push("w", one));
    EXPECT_TRUE(AllEqual(kv.Pull("w").Wait().value(), 1));
    ASSERT_OK(kv.Push("w", one));
    EXPECT_FAILS(kv.Pull("w", {.timeout = absl::Milliseconds(100)}), kDeadlineExceeded, "\"w\"",
                 "rank 1");
    const Future<Tensor> pulled = kv.Pull("w");
    ASSERT_OK(kv.Barrier());
    EXPECT_TRUE(AllEqual(pulled.Wait().value(), 3));
  });
}

TEST_F(Async, APullThatWaitsForOthersDoesNotHoldUpTheNextPush) {
  cluster_.Run({.hosts = {0, 1}}, [](Client& kv) {
    const Floats ones(5000, 1);
    Floats pulled(5000, 0);
    ASSERT_OK(kv.Init("w", pulled, {.mode = Mode::kAsync, .staleness = 0}));
    if (kv.rank() == 1) {
      ASSERT_OK(kv.Barrier());
      for (int push = 0; push < 2; ++push) ASSERT_OK(kv.Push("w", ones));
      return;
    }
    ASSERT_OK(kv.Push("w", ones));
    const Future<> pull = kv.Pull("w", pulled, {.timeout = absl::Seconds(20)});
    kv.Push("w", ones);
    EXPECT_OK(kv.Barrier());
    ASSERT_OK(pull);
    EXPECT_GE(pulled[0], 2);
  });
}

TEST_F(Async, ANewOptimizerAppliesAtOnceForEveryone) {
  cluster_.Run(job_, [](Client& kv) {
    ASSERT_OK(kv.Init("w", Floats{0}, {.optimizer = Sgd{1}, .mode = Mode::kAsync}));
    ASSERT_OK(kv.Barrier());
    if (kv.rank() == 2) {
      ASSERT_OK(kv.SetOptimizer("w", Sgd{10}));
    }
    ASSERT_OK(kv.Barrier());
    ASSERT_OK(kv.Push("w", Floats{1}));
    ASSERT_OK(kv.Barrier());
    EXPECT_TRUE(AllEqual(kv.Pull("w").Wait().value(), -40));
  });
}

TEST_F(Async, ReadersOnAnyDaemonCreateAndPushInAKeptJob) {
  const Job job{.hosts = {0, 1}, .keep = true};
  const Floats ones(kLarge, 1);
  const std::vector<int64_t> ids = {3, 1, 4, 15, 9};
  cluster_.Run(job, [&](Client& kv) {
    ASSERT_OK(kv.Init("sync", ones));
    ASSERT_OK(kv.Init("old", ones, {.mode = Mode::kAsync}));
  });
  for (int host = 3; host >= 0; --host) {
    const std::unique_ptr<Client> kv = Reader(job, host);
    ASSERT_OK(kv->Init("new", ones, {.optimizer = Sgd{1}, .mode = Mode::kAsync}));
    ASSERT_OK(kv->InitTable("table", 2, {.mode = Mode::kAsync}));
    ASSERT_OK(kv->Push({"old", "new"}, {ones, ones}));
    ASSERT_OK(kv->PushRows("table", ids, Floats(10, 1)));
    EXPECT_TRUE(AllEqual(kv->Pull("old").Wait().value(), 5 - host));
    EXPECT_FAILS(kv->Push("sync", ones), kFailedPrecondition, "\"sync\"");
    EXPECT_FAILS(kv->Init("other", ones), kFailedPrecondition, "\"other\"");
    EXPECT_OK(kv->Close());
  }
  cluster_.Run(job, [&](Client& kv) {
    EXPECT_TRUE(AllEqual(kv.Pull("new").Wait().value(), -3));
    EXPECT_TRUE(AllEqual(kv.PullRows("table", ids).Wait().value(), 4));
  });
}

TEST_F(Async, AReadersCallsKeepTheirOrderThroughADaemonWithNoWorkers) {
  const Job job{.hosts = {0, 1}, .keep = true};
  cluster_.Run(job, [](Client& kv) { ASSERT_OK(kv.InitTable("t", 5000, {.mode = Mode::kAsync})); });
  const std::unique_ptr<Client> kv = Reader(job, 3);
  const std::vector<int64_t> ids = {3, 1, 4, 15, 9, 2, 6};
  const Floats ones(ids.size() * 5000, 1);
  std::vector<Future<Tensor>> pulls;
  pulls.reserve(20);
  while (pulls.size() < 20) {
    kv->PushRows("t", ids, ones);
    pulls.push_back(kv->PullRows("t", ids));
  }
  double pushes = 0;
  for (const Future<Tensor>& pull : pulls) EXPECT_TRUE(AllEqual(pull.Wait().value(), ++pushes));
  EXPECT_OK(kv->Close());
}

TEST_F(Async, CompressedPushesFeedTheirErrorBack) {
  cluster_.Run({.hosts = {0, 1}}, [](Client& kv) {
    Floats w(5000, 0);
    ASSERT_OK(kv.Init("w", w, {.mode = Mode::kAsync, .compression = {Codec::kTwoBit, 0.5}}));
    for (const double expected : {0, 1, 1, 2}) {
      ASSERT_OK(kv.Push("w", Floats(5000, 0.25)));
      ASSERT_OK(kv.Barrier());
      ASSERT_OK(kv.Pull("w", w));
      EXPECT_TRUE(AllEqual(w, expected));
      ASSERT_OK(kv.Barrier());
    }
  });
}

TEST_F(Async, AReaderCannotPushInAJobThatIsNotKept) {
  const Job job{.hosts = {0}};
  cluster_.Run(job, [&](Client& kv) {
    ASSERT_OK(kv.Init("w", Floats{1}, {.mode = Mode::kAsync}));
    for (const int host : {0, 2}) {
      const std::unique_ptr<Client> reader = Reader(job, host);
      EXPECT_FAILS(reader->Push("w", Floats{1}), kFailedPrecondition, "\"w\"");
      EXPECT_TRUE(AllEqual(reader->Pull("w").Wait().value(), 1));
    }
  });
}

}  // namespace
}  // namespace gradkv
