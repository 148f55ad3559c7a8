// What is reserved, refused and given back.

#include <algorithm>
#include <fstream>
#include <string>

#include "tests/end_to_end/checks.h"
#include "tests/end_to_end/cluster.h"
#include "tests/end_to_end/values.h"

namespace gradkv {
namespace {

constexpr int64_t kFloatsPerMib = 1 << 18;

int SharedMappings() {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);) count += line.find("/memfd:") != line.npos;
  return count;
}

class Memory : public testing::Test {
 protected:
  uint64_t Reserved() const { return cluster_.Status(0).memory_reserved(); }

  const Cluster cluster_{{.flags = {"--memory-limit", "8MiB"}}};
};

TEST_F(Memory, WhatIsTooLargeIsRefusedAloneAndLeavesNothing) {
  for (const Job& job : {Job{.hosts = {0}}, Job{.hosts = {0}, .over_tcp = {0}}}) {
    cluster_.Run(job, [&](Client& kv) {
      const uint64_t before = Reserved();
      Floats huge(9 * kFloatsPerMib);
      EXPECT_FAILS(kv.Init("w", huge), kResourceExhausted, "\"w\"");
      EXPECT_FAILS(kv.AllReduce("x", huge), kResourceExhausted, "\"x\"");
      // Its slot fits, but not the key as well.
      EXPECT_FAILS(kv.Init("w", Floats(5 * kFloatsPerMib)), kResourceExhausted, "\"w\"");
      EXPECT_TRUE(Eventually([&] { return Reserved() == before; })) << Reserved();
      EXPECT_TRUE(kv.Keys().value().empty());

      Floats x(kLarge, 1);
      ASSERT_OK(kv.Init("w", x));
      ASSERT_OK(kv.PushPull("w", x, x));
    });
    EXPECT_TRUE(cluster_.BecomesEmpty());
  }
}

// Makes keys like `x` until the daemon is full.
std::vector<Key> FillUp(Client& kv, const Floats& x, std::vector<Key> keys = {}) {
  absl::Status status;
  while ((status = kv.Init(keys.size(), x)).ok()) keys.emplace_back(keys.size());
  EXPECT_FAILS(status, kResourceExhausted);
  return keys;
}

TEST_F(Memory, AFullDaemonStillServesEveryKeyThatItAccepted) {
  for (const int64_t elements : {1000, 25'000}) {
    for (const Job& job : {Job{.hosts = {0}}, Job{.hosts = {0}, .over_tcp = {0}}}) {
      cluster_.Run(job, [&](Client& kv) {
        const Floats twos(elements, 2);
        const std::vector<Key> keys = FillUp(kv, Floats(elements, 1));
        EXPECT_GT(keys.size() * elements, kFloatsPerMib);
        ASSERT_OK(kv.Push(keys, std::vector<ConstTensorView>(keys.size(), twos)));
        for (const Key& key : keys) {
          Floats value(elements);
          ASSERT_OK(kv.Pull(key, value));
          ASSERT_TRUE(value == twos);
        }
      });
      ASSERT_TRUE(cluster_.BecomesEmpty());
    }
  }
}

TEST_F(Memory, DeleteGivesEverythingBack) {
  cluster_.Run({.hosts = {0}}, [&](Client& kv) {
    const uint64_t before = Reserved();
    const int mappings = SharedMappings();
    ASSERT_OK(kv.Delete(FillUp(kv, Floats(10'000))));
    EXPECT_TRUE(Eventually([&] { return Reserved() == before; })) << Reserved();
    EXPECT_EQ(SharedMappings(), mappings);

    const Floats large(3 * kFloatsPerMib / 2);
    for (int key = 0; key < 10; ++key) {
      ASSERT_OK(kv.Init(key, large));
      ASSERT_OK(kv.Delete(key));
    }
  });
}

TEST_F(Memory, AnEmptyTensorIsReleasedWithItsLastCopyAndOutlivesTheClient) {
  Tensor kept;
  cluster_.Run({.hosts = {0}}, [&](Client& kv) {
    Tensor first = kv.Empty({5 * kFloatsPerMib}).value();
    Tensor copy = first;
    first = Tensor();
    EXPECT_FAILS(kv.Empty({5 * kFloatsPerMib}), kResourceExhausted, "empty");
    copy = Tensor();
    kept = kv.Empty({5 * kFloatsPerMib}).value();
    std::ranges::fill(kept.values<float>(), 7);
    // There is no room for a copy.
    const uint64_t before = Reserved();
    ASSERT_OK(kv.AllReduce("part", kept.values<float>().subspan(3, 4 * kFloatsPerMib)));
    EXPECT_LT(Reserved(), before + (1 << 20));
  });
  EXPECT_TRUE(cluster_.BecomesEmpty());
  EXPECT_TRUE(AllEqual(kept, 7));
}

TEST(MemoryLimit, OfAnotherHostRefusesTheInit) {
  const Cluster cluster({.daemons = 2, .own_flags = {{}, {"--memory-limit", "8MiB"}}});
  cluster.Run({.hosts = {0, 1}}, [](Client& kv) {
    EXPECT_FAILS(kv.Init("w", Floats(9 * kFloatsPerMib)), kResourceExhausted, "\"w\"");
    ASSERT_OK(kv.Barrier());
    ASSERT_OK(kv.Init("w", Floats{1}));
  });
  EXPECT_TRUE(cluster.BecomesEmpty());
}

TEST(ManyKeys, ShareFewMappingsAndAreAllListed) {
  const Cluster cluster;
  cluster.Run({.hosts = {0}}, [](Client& kv) {
    // Their list is over the 4 MiB that one message holds.
    std::vector<Key> keys(5000, std::string(1000, 'k'));
    for (size_t i = 0; i < keys.size(); ++i) keys[i].name += std::to_string(i);
    const Floats x(1100, 1);
    ASSERT_OK(kv.Init(keys, std::vector<ConstTensorView>(keys.size(), x)));
    EXPECT_GT(SharedMappings(), 0);
    EXPECT_LT(SharedMappings(), 100);
    EXPECT_EQ(kv.Keys().value().size(), keys.size());
  });
}

}  // namespace
}  // namespace gradkv
