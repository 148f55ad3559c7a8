// The index lists that workers train on.

#include <algorithm>
#include <limits>
#include <numeric>

#include "tests/end_to_end/checks.h"
#include "tests/end_to_end/cluster.h"

namespace gradkv {
namespace {

using Indices = std::vector<int64_t>;

std::vector<Batch> ReadAll(Client& kv, const BatchOptions& options) {
  const std::unique_ptr<BatchStream> stream = kv.Batches("train", options).value();
  std::vector<Batch> batches;
  while (std::optional<Batch> batch = stream->Next().value()) batches.push_back(*batch);
  EXPECT_EQ(batches.size(), stream->steps());
  EXPECT_FALSE(stream->Next().value());
  return batches;
}

class Batches : public testing::Test {
 protected:
  // The global batches, put together from every rank's share, with their padding.
  std::vector<Batch> Deal(const std::vector<int>& hosts, const BatchOptions& options) const {
    std::vector<std::vector<Batch>> shares(hosts.size());
    cluster_.Run({.hosts = hosts}, [&](Client& kv) { shares[kv.rank()] = ReadAll(kv, options); });
    std::vector<Batch> batches;
    for (size_t step = 0; step < shares[0].size(); ++step) {
      Batch& whole = batches.emplace_back(Batch{.epoch = shares[0][step].epoch});
      for (const std::vector<Batch>& share : shares) {
        EXPECT_EQ(share.at(step).step, step);
        EXPECT_EQ(share.at(step).epoch, whole.epoch);
        whole.indices.resize(whole.indices.size() + share.at(step).indices.size());
        whole.padding += share.at(step).padding;
      }
      for (size_t i = 0; i < whole.indices.size(); ++i) {
        whole.indices[i] = shares[i % hosts.size()][step].indices.at(i / hosts.size());
      }
    }
    return batches;
  }

  // Each epoch's order, without padding.
  std::vector<Indices> Orders(const std::vector<int>& hosts, const BatchOptions& options) const {
    std::vector<Indices> orders(options.epochs);
    for (const Batch& batch : Deal(hosts, options)) {
      Indices& order = orders.at(batch.epoch);
      order.insert(order.end(), batch.indices.begin(), batch.indices.end() - batch.padding);
    }
    return orders;
  }

  const Cluster cluster_{{.daemons = 3}};
};

TEST_F(Batches, CoverEachSampleOncePerEpochInTheSameOrderOnAnyLayout) {
  BatchOptions options{.size = 1003, .global_batch = 16, .seed = 5, .epochs = 3};
  const std::vector<Indices> orders = Orders({2, 0, 1, 0, 2}, options);
  Indices all(options.size);
  std::iota(all.begin(), all.end(), 0);
  for (const Indices& order : orders) {
    EXPECT_TRUE(std::ranges::is_permutation(order, all));
    EXPECT_NE(order, all);
  }
  EXPECT_NE(orders[0], orders[1]);
  EXPECT_EQ(Orders({1}, options), orders);
  ++options.seed;
  EXPECT_EQ(Orders({0, 1}, options)[0], orders[1]);
}

TEST_F(Batches, PadTheLastOfAnEpochFromItsStart) {
  const std::vector<Batch> batches =
      Deal({0, 1, 2}, {.size = 10, .global_batch = 6, .epochs = 2, .shuffle = false});
  ASSERT_EQ(batches.size(), 4);
  EXPECT_EQ(batches[2].indices, (Indices{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(batches[2].padding, 0);
  EXPECT_EQ(batches[3].indices, (Indices{6, 7, 8, 9, 0, 1}));
  EXPECT_EQ(batches[3].padding, 2);
  EXPECT_EQ(batches[3].epoch, 1);
}

TEST_F(Batches, ServeMoreRanksThanSamples) {
  EXPECT_EQ(Orders({0, 1, 2, 0, 1}, {.size = 2, .global_batch = 8, .shuffle = false}),
            (std::vector<Indices>{{0, 1}}));
}

TEST_F(Batches, RefuseBadOptionsByName) {
  cluster_.Run({.hosts = {0}}, [](Client& kv) {
    const auto start = [&](const BatchOptions& options) { return kv.Batches("train", options); };
    constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
    EXPECT_FAILS(start({0, 4}), kInvalidArgument, "\"train\"", "size");
    EXPECT_FAILS(start({4, -1}), kInvalidArgument, "global_batch");
    EXPECT_FAILS(start({4, 1 << 20}), kInvalidArgument, "global_batch");
    EXPECT_FAILS(start({1 << 30, 4}), kInvalidArgument, "size");
    EXPECT_FAILS(start({.size = 4, .global_batch = 2, .epochs = 0}), kInvalidArgument, "epochs");
    EXPECT_FAILS(start({.size = 4, .global_batch = 2, .epochs = kMost}), kInvalidArgument,
                 "epochs");
    EXPECT_FAILS(kv.Batches("\xFF", {4, 2}), kInvalidArgument, "UTF-8");
  });
}

TEST_F(Batches, RefuseAPlanThatDiffersFromAnotherRanksInTheSamePass) {
  cluster_.Run({.hosts = {0, 1, 0}}, [](Client& kv) {
    const BatchOptions plan{.size = 100, .global_batch = 6, .seed = 1};
    if (kv.rank() == 0) {
      EXPECT_OK(kv.Batches("train", plan));
    }
    ASSERT_OK(kv.Barrier());
    if (kv.rank() != 0) {
      EXPECT_FAILS(kv.Batches("train", {.size = 100, .global_batch = 6, .seed = 2}),
                   kInvalidArgument, "\"train\"", "rank 0");
      EXPECT_OK(kv.Batches("train", plan));
    }
    EXPECT_EQ(ReadAll(kv, {.size = 9, .global_batch = 3}).size(), 3);
  });
}

TEST_F(Batches, MayBeAbandonedAndOutliveTheClient) {
  std::unique_ptr<BatchStream> stream;
  cluster_.Run({.hosts = {1}}, [&](Client& kv) {
    stream = kv.Batches("train", {.size = 100, .global_batch = 2}).value();
    EXPECT_EQ(stream->Next().value()->indices.size(), 2);
  });
  ASSERT_NE(stream, nullptr);
  EXPECT_FAILS(stream->Next(), kFailedPrecondition, "closed");
}

}  // namespace
}  // namespace gradkv
