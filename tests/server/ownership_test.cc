#include "server/protocol/ownership.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <vector>

namespace gradkv {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;
using Numbers = std::vector<double>;

auto IsNear(const Numbers& expected) { return Pointwise(DoubleNear(1e-12), expected); }

// The time of an all-reduce of one unit of data: that of the busiest NIC.
double Time(const Numbers& shares, const Numbers& workers, const Numbers& helpers) {
  const auto n = static_cast<double>(workers.size());
  double time = 0;
  for (size_t i = 0; i < shares.size(); ++i) {
    time = std::max(time, i < workers.size() ? (1 + (n - 2) * shares[i]) / workers[i]
                                             : n * shares[i] / helpers[i - workers.size()]);
  }
  return time;
}

TEST(OwnerShares, KnownCases) {
  EXPECT_THAT(OwnerShares(Numbers{1}, Numbers{9}), IsNear({1, 0}));
  EXPECT_THAT(OwnerShares(Numbers{1, 4}, Numbers{9}), IsNear({0.5, 0.5, 0}));
  EXPECT_THAT(OwnerShares(Numbers{4, 4, 4, 4}, {}), IsNear({0.25, 0.25, 0.25, 0.25}));
  EXPECT_THAT(OwnerShares(Numbers{4, 1, 4, 4}, {}), IsNear({1 / 3., 0, 1 / 3., 1 / 3.}));
  EXPECT_THAT(OwnerShares(Numbers{4, 4, 4}, Numbers{4, 4, 4}),
              IsNear({0, 0, 0, 1 / 3., 1 / 3., 1 / 3.}));
}

TEST(OwnerShares, NoShiftBetweenOwnersIsFaster) {
  std::mt19937 random(1);
  std::uniform_real_distribution<double> speed(1, 3);
  for (int trial = 0; trial < 300; ++trial) {
    Numbers workers(3 + random() % 4);
    Numbers helpers(random() % 3);
    for (double& value : workers) value = speed(random);
    for (double& value : helpers) value = speed(random);
    const Numbers shares = OwnerShares(workers, helpers);
    const double best = Time(shares, workers, helpers);
    // Take a little from every owner, and give it all to one.
    for (size_t taker = 0; taker < shares.size(); ++taker) {
      Numbers shifted = shares;
      for (double& share : shifted) share *= 0.99;
      shifted[taker] += 0.01;
      ASSERT_GE(Time(shifted, workers, helpers), best - 1e-12);
    }
  }
}

TEST(ChunkLayout, CoversTheTensorInProportionToTheShares) {
  const Numbers shares = {0.5, 0, 0.3, 0.2};
  constexpr size_t kChunk = 256 << 10;
  const HostId lead = ChunkLayout(shares, "w", 0, {kChunk}).owner(0);
  for (const size_t bytes : {0UL, 2UL, 70'000UL, kChunk + 4, 16UL << 20, (5UL << 30) + 6}) {
    const ChunkLayout layout(shares, "w", bytes, {kChunk});
    EXPECT_EQ(layout.owner(0), lead);
    size_t covered = 0;
    for (size_t chunk = 0; chunk < layout.count(); ++chunk) {
      ASSERT_EQ(layout.offset(chunk), covered);
      ASSERT_EQ(covered % 8, 0);
      ASSERT_LE(layout.size(chunk), kChunk);
      covered += layout.size(chunk);
    }
    EXPECT_EQ(covered, bytes);
    EXPECT_EQ(layout.BytesOwnedBy(HostId{1}), 0);
    for (uint32_t host = 0; host < shares.size(); ++host) {
      EXPECT_NEAR(layout.BytesOwnedBy(HostId{host}), shares[host] * bytes, layout.size(0));
    }
  }
}

TEST(ChunkLayout, ASparingCutGivesManyOwnersOneChunkEach) {
  const auto count = [](size_t owners, bool sparing) {
    const std::vector<double> shares(owners, 1 / static_cast<double>(owners));
    return ChunkLayout(shares, "w", 4 << 20, {2 << 20, sparing}).count();
  };
  EXPECT_EQ(count(2, true), 8);
  EXPECT_EQ(count(8, true), 16);
  EXPECT_EQ(count(32, true), 32);
  EXPECT_EQ(count(32, false), 128);
}

TEST(ChunkLayout, SmallKeysSpreadByShare) {
  const Numbers shares = {0.75, 0, 0.25};
  std::map<HostId, int> leads;
  for (int key = 0; key < 4000; ++key)
    ++leads[ChunkLayout(shares, absl::StrCat(key), 8, {64}).owner(0)];
  EXPECT_NEAR(leads[HostId{0}], 3000, 150);
  EXPECT_EQ(leads[HostId{1}], 0);
}

}  // namespace
}  // namespace gradkv
