// The index lists that workers train on.

#include <algorithm>
#include <array>
#include <chrono>
#include <numeric>
#include <span>
#include <thread>

#include "absl/synchronization/mutex.h"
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
  std::vector<Batch> Whole(const std::vector<int>& hosts, const BatchOptions& options) const {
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
    std::vector<Indices> orders(options.epochs.value_or(0));
    for (const Batch& batch : Whole(hosts, options)) {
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
      Whole({0, 1, 2}, {.size = 10, .global_batch = 6, .epochs = 2, .shuffle = false});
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
    EXPECT_FAILS(start({0, 4}), kInvalidArgument, "\"train\"", "size");
    EXPECT_FAILS(start({4, -1}), kInvalidArgument, "global_batch");
    EXPECT_FAILS(start({4, 1 << 20}), kInvalidArgument, "global_batch");
    EXPECT_FAILS(start({.size = 4, .batch_sizes = {1, 2}}), kInvalidArgument, "batch_sizes");
    EXPECT_FAILS(start({.size = 4, .global_batch = 2, .epochs = -1}), kInvalidArgument, "epochs");
    EXPECT_FAILS(kv.Batches("\xFF", {4, 2}), kInvalidArgument, "UTF-8");
  });
}

TEST_F(Batches, RefuseAPlanThatDiffersFromAnotherRanksInTheSamePass) {
  cluster_.Run({.hosts = {0, 1, 0}}, [](Client& kv) {
    const BatchOptions plan{.size = 100, .global_batch = 6, .seed = 1};
    if (kv.rank() == 0) {
      EXPECT_OK(kv.Batches("train", plan).value()->Next());
    }
    ASSERT_OK(kv.Barrier());
    if (kv.rank() != 0) {
      EXPECT_FAILS(kv.Batches("train", {.size = 100, .global_batch = 6, .seed = 2}).value()->Next(),
                   kInvalidArgument, "\"train\"", "seed=2", "rank 0");
    }
    EXPECT_EQ(ReadAll(kv, {.size = 9, .global_batch = 3}).size(), 3);
  });
}

TEST_F(Batches, ResumeAtAnotherWorldSize) {
  BatchOptions options{.size = 101,
                       .global_batch = 12,
                       .seed = 3,
                       .epochs = 2,
                       .tail = Tail::kExact,
                       .deal = Deal::kBlock};
  std::vector<Indices> seen(2);
  absl::Mutex mutex;
  const auto take = [&](const Batch& batch) {
    const absl::MutexLock lock(mutex);
    seen[batch.epoch].insert(seen[batch.epoch].end(), batch.indices.begin(), batch.indices.end());
  };
  BatchPosition saved;
  cluster_.Run({.hosts = {0, 1, 2}}, [&](Client& kv) {
    const auto stream = kv.Batches("train", options).value();
    for (int step = 0; step < 4; ++step) take(stream->Next().value().value());
    if (kv.rank() == 1) saved = stream->position();
  });
  options.global_batch = 0;
  options.batch_sizes = {7, 2};
  cluster_.Run({.hosts = {1, 0}}, [&](Client& kv) {
    const auto stream = kv.Batches("train", options).value();
    EXPECT_FAILS(stream->Restore({.size = 100, .seed = 3}), kInvalidArgument, "size=100");
    ASSERT_OK(stream->Restore(saved));
    for (int epoch = 0; epoch < 2; ++epoch) {
      ASSERT_OK(stream->SetEpoch(epoch));
      while (const std::optional<Batch> batch = stream->Next().value()) take(*batch);
    }
  });
  Indices all(options.size);
  std::iota(all.begin(), all.end(), 0);
  for (const Indices& epoch : seen) EXPECT_TRUE(std::ranges::is_permutation(epoch, all));
}

TEST_F(Batches, ComeFromARootThatAloneHasTheData) {
  cluster_.Run({.hosts = {0, 1, 2}, .over_tcp = {2}}, [](Client& kv) {
    BatchOptions options{.global_batch = 4, .epochs = 2, .tail = Tail::kWrap, .root = 1};
    if (kv.rank() == 1) {
      options.size = 6;
      options.order = [](int64_t epoch) { return Indices{50, 40, 30, 20, 10, epoch}; };
      options.load = [](std::span<const int64_t> indices) {
        const Tensor rows({DType::kFloat64, {std::ssize(indices), 2}});
        for (size_t i = 0; i < rows.spec().elements(); ++i) {
          rows.values<double>()[i] = static_cast<double>(indices[i / 2]) + 0.5;
        }
        return std::vector{rows};
      };
    }
    Indices own;
    for (const Batch& batch : ReadAll(kv, options)) {
      ASSERT_EQ(batch.arrays.at(0).spec().shape, (Shape{std::ssize(batch.indices), 2}));
      EXPECT_EQ(batch.arrays[0].values<double>().back(), batch.indices.back() + 0.5);
      EXPECT_EQ(batch.is_new_epoch, batch.step > 0);
      own.insert(own.end(), batch.indices.begin(), batch.indices.end());
    }
    EXPECT_EQ(
        own, (std::vector<Indices>{{50, 20, 10, 40, 30, 1}, {40, 0, 20}, {30, 50, 10}}[kv.rank()]));
  });
}

TEST_F(Batches, AskForAWrappedEpochsOrderOnce) {
  cluster_.Run({.hosts = {0}}, [](Client& kv) {
    Indices asked;
    const auto order = [&](int64_t epoch) {
      asked.push_back(epoch);
      return Indices(10);
    };
    const auto stream =
        kv.Batches("train",
                   {.size = 10, .global_batch = 4, .tail = Tail::kWrap, .root = 0, .order = order})
            .value();
    for (int epoch = 0; epoch < 2; ++epoch) {
      ASSERT_OK(stream->SetEpoch(epoch));
      while (stream->Next().value()) continue;
    }
    EXPECT_EQ(asked, (Indices{0, 1}));
  });
}

// The fast rank does nothing but wait for the slow one, which must not count as its own time.
TEST_F(Batches, MoveTowardsTheFasterRankUpToItsCap) {
  cluster_.Run({.hosts = {0, 1}}, [](Client& kv) {
    const auto stream = kv.Batches("train", {.size = 10'000'000'000,
                                             .global_batch = 20,
                                             .balance = true,
                                             .max_batch_sizes = {16}})
                            .value();
    std::array<int32_t, 1> capped = {0};
    for (int step = 0; step < 200 && capped[0] == 0; ++step) {
      const Batch batch = stream->Next().value().value();
      EXPECT_EQ(batch.global_size, 20);
      EXPECT_LE(batch.indices.size(), 16);
      if (kv.rank() == 1)
        std::this_thread::sleep_for(std::chrono::milliseconds(2 * batch.indices.size()));
      capped[0] = kv.rank() == 0 && batch.indices.size() == 16 ? 1 : 0;
      ASSERT_OK(kv.AllReduce("capped", capped));
    }
    EXPECT_EQ(capped[0], 1);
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
