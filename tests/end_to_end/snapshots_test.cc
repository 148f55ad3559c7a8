// Several keys from one round.

#include <atomic>
#include <memory>
#include <thread>

#include "tests/end_to_end/checks.h"
#include "tests/end_to_end/cluster.h"
#include "tests/end_to_end/values.h"

namespace gradkv {
namespace {

// Each key's elements count its rounds.
void InitCounters(Client& kv) {
  const InitOptions options{Reduce::kMean, Sgd{1}};
  ASSERT_OK(kv.Init("odd", Filled({DType::kFloat16, {3}}, 0), options));
  ASSERT_OK(kv.Init("wide", Filled({DType::kFloat64, {2, 2}}, 0), options));
  ASSERT_OK(kv.Init("x", Floats(kLarge, 0), options));
}

void Count(Client& kv) {
  ASSERT_OK(kv.Push("odd", Filled({DType::kFloat16, {3}}, -1)));
  ASSERT_OK(kv.Push("x", Floats(kLarge, -1)));
  ASSERT_OK(kv.Push("wide", Filled({DType::kFloat64, {2, 2}}, -1)));
}

void ExpectWhole(const KeySnapshot& snapshot, size_t keys) {
  EXPECT_EQ(snapshot.values.size(), keys);
  for (const auto& [key, value] : snapshot.values) {
    EXPECT_TRUE(AllEqual(value, static_cast<double>(snapshot.round))) << key;
  }
}

TEST(Snapshots, AreWholeDuringTrainingOnADaemonWithOrWithoutWorkers) {
  constexpr uint64_t kRounds = 40;
  const Cluster cluster({.daemons = 3});
  const Job job{.hosts = {0, 1}};
  cluster.Run(job, [&](Client& kv) {
    InitCounters(kv);
    ASSERT_OK(kv.Init("async", Floats(1), {.mode = Mode::kAsync}));
    ASSERT_OK(kv.InitTable("table", 1));
    const auto reader = Client::Connect(cluster.ReaderOptions(job, 2 * kv.rank())).value();
    std::atomic<uint64_t> seen = 0;
    std::jthread evaluator([&] {
      while (seen < kRounds) {
        const absl::StatusOr<KeySnapshot> snapshot =
            reader->Snapshot({}, {.newer_than = seen.load()}).Wait();
        ASSERT_OK(snapshot);
        ASSERT_GT(snapshot->round, seen);
        ExpectWhole(*snapshot, 3);
        seen = snapshot->round;
      }
    });
    for (uint64_t round = 1; round <= kRounds; ++round) {
      Count(kv);
      if (round == kRounds / 2) {
        ASSERT_TRUE(Eventually([&] { return seen >= round; }));
      }
    }
    evaluator.join();
    ASSERT_OK(kv.Barrier());
  });
}

TEST(Snapshots, FailAloneAndEndWithTheJob) {
  const Cluster cluster({.daemons = 2});
  const Job job{.hosts = {0}, .keep = true};
  const auto reader = Client::Connect(cluster.ReaderOptions(job, 1)).value();
  std::optional<Future<KeySnapshot>> never;
  cluster.Run(job, [&](Client& kv) {
    InitCounters(kv);
    ASSERT_OK(kv.Init("idle", Floats(1)));
    Count(kv);
    EXPECT_FAILS(kv.Snapshot({"x", "y"}), kNotFound, "\"y\"");
    EXPECT_FAILS(kv.Snapshot({"x", "x"}), kInvalidArgument, "twice");
    EXPECT_FAILS(reader->Snapshot({"x", "idle"}, {.timeout = absl::Milliseconds(100)}),
                 kDeadlineExceeded, "\"idle\"");
    const KeySnapshot own = kv.Snapshot({"wide", "odd"}).Wait().value();
    EXPECT_EQ(own.round, 1);
    EXPECT_EQ(own.values.at("wide").spec().shape, (Shape{2, 2}));
    ExpectWhole(own, 2);
    never = reader->Snapshot({"x"}, {.newer_than = 1});
  });
  EXPECT_FAILS(never.value(), kOutOfRange, "snapshot");
  ExpectWhole(reader->Snapshot({"x", "odd"}).Wait().value(), 2);
  EXPECT_FAILS(reader->Snapshot(), kFailedPrecondition, "\"idle\"");
}

}  // namespace
}  // namespace gradkv
