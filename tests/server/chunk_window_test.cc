#include "server/protocol/chunk_window.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "proto/version.h"
#include "tests/server/scripting.h"

namespace gradkv {
namespace {

using ::testing::AllOf;
using ::testing::Ge;
using ::testing::Le;

constexpr size_t kChunk = size_t{64} << 10;
constexpr size_t kMiB = size_t{1} << 20;

struct Network {
  double bytes_per_second;
  double round_trip;

  // Returns how long a window's worth takes once the window has settled.
  double Settle(ChunkWindow& window) const {
    double cycle = 0;
    for (int i = 0; i < 50; ++i) {
      cycle = std::max(round_trip, Bytes(window) / bytes_per_second);
      window.OnCycle(absl::Seconds(cycle));
    }
    return cycle;
  }

  static double Bytes(const ChunkWindow& window) {
    return static_cast<double>(window.Chunks(kChunk) * kChunk);
  }
};

TEST(ChunkWindow, FillsTheLinkAndQueuesLittle) {
  for (const Network network : {Network{1e7, 1e-4}, {5e7, 1e-4}, {3e9, 1e-4}, {1e9, 0.08}}) {
    ChunkWindow window(2);
    const double cycle = network.Settle(window);
    EXPECT_GE(Network::Bytes(window), network.bytes_per_second * network.round_trip);
    EXPECT_LE(cycle,
              1.3 * std::max({0.02, 2 * network.round_trip, kMiB / network.bytes_per_second}));
  }
}

TEST(ChunkWindow, FollowsANetworkThatChanges) {
  ChunkWindow window(2);
  Network{3e9, 1e-4}.Settle(window);
  EXPECT_LE((Network{5e7, 1e-4}.Settle(window)), 0.03);

  const Network far{1e9, 0.1};
  far.Settle(window);
  EXPECT_GE(Network::Bytes(window), far.bytes_per_second * far.round_trip);
}

TEST(ChunkWindow, KeepsEveryOwnerBusy) { EXPECT_EQ(ChunkWindow(16).Chunks(kChunk), 8 * 16); }

Values Counting(size_t bytes) {
  Values values(bytes / sizeof(float));
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

TEST(ChunkWindow, AnEarlyHostSendsOnlyOneWindow) {
  Simulation job({.ranks = {{0}, {1}}, .chunk_bytes = kChunk});
  const Values values = Counting(8 * kMiB);
  const Ticket early = Send(job, 0, Verb::kAllReduce, "x", values);
  job.Run();
  EXPECT_THAT(job.bytes_sent(0), AllOf(Ge(kMiB / 4), Le(kMiB)));

  Send(job, 1, Verb::kAllReduce, "x", Values(values.size()));
  job.Run();
  EXPECT_TRUE(early->values == values);
}

TEST(ChunkWindow, NoOrderOfNamesDeadlocks) {
  const Values values = Counting(3 * kMiB);
  const Values zeros(values.size());
  for (uint64_t seed = 0; seed < 5; ++seed) {
    Simulation job({.ranks = {{0}, {1}, {2}, {}}, .chunk_bytes = kChunk, .seed = seed});
    std::vector<Ticket> tickets;
    for (int turn = 0; turn < 3; ++turn) {
      for (int rank = 0; rank < 3; ++rank) {
        const int name = (turn + rank) % 3;
        tickets.push_back(Send(job, rank, Verb::kAllReduce, absl::StrCat("x", name),
                               rank == name ? values : zeros));
      }
      job.Run();
    }
    for (const Ticket& ticket : tickets) EXPECT_TRUE(ticket->values == values);
  }
}

size_t PlainChunk(const std::vector<double>& speeds, uint32_t protocol = kProtocol) {
  peer::View view;
  view.set_chunk_bytes(4 * kChunk);
  for (const double speed : speeds) {
    peer::View::Host& host = *view.add_hosts();
    host.mutable_daemon()->set_nic_bits_per_second(speed);
    host.mutable_daemon()->set_protocol(view.hosts_size() == 1 ? protocol : kProtocol);
    host.set_share(1 / static_cast<double>(speeds.size()));
    host.add_workers()->set_rank(view.hosts_size() - 1);
  }
  return View::Parse(view)->PlainLayout("x", 64 * kMiB).size(0);
}

TEST(PlainLayout, IsFinerOnSlowLinksIfAllDaemonsKnowIt) {
  EXPECT_EQ(PlainChunk({1e10, 1e8}), kChunk);
  EXPECT_EQ(PlainChunk({0, 1e9}), 2 * kChunk);
  EXPECT_EQ(PlainChunk({1e10, 1e300}), 4 * kChunk);
  EXPECT_EQ(PlainChunk({0, 0}), 4 * kChunk);
  EXPECT_EQ(PlainChunk({1e8}), 4 * kChunk);
  EXPECT_EQ(PlainChunk({1e8, 1e8}, /*protocol=*/0), 4 * kChunk);
}

}  // namespace
}  // namespace gradkv
