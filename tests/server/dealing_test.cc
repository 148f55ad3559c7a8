#include "server/batches/dealing.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "server/batches/balancer.h"

namespace gradkv {
namespace {

using ::testing::DoubleEq;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Indices = std::vector<int64_t>;
using ByRank = std::vector<Indices>;

v1::BatchPlan Text(const std::string& text) {
  v1::BatchPlan plan;
  CHECK(google::protobuf::TextFormat::ParseFromString(text, &plan));
  return plan;
}

// Sample 100·epoch + position, so that an index says where it came from.
v1::peer::GlobalBatch Deal(const Plan& plan, int64_t step) {
  return DealStep(plan, step, plan.sizes,
                  [](int64_t epoch, int64_t position) { return (100 * epoch) + position; });
}

// All that each rank gets in the first `steps` steps, with padding as negative numbers from -1.
ByRank Dealt(const std::string& text, int world_size, int64_t steps) {
  const Plan plan = Plan::Parse(Text(text), world_size).value();
  ByRank ranks(world_size);
  for (int64_t step = 0; step < steps; ++step) {
    for (int rank = 0; rank < world_size; ++rank) {
      const v1::Batch batch = SliceForRank(Deal(plan, step), rank, false);
      for (int i = 0; i < batch.indices_size(); ++i) {
        const bool padding = i >= batch.indices_size() - batch.padding();
        ranks[rank].push_back(padding ? -1 - batch.indices(i) : batch.indices(i));
      }
    }
  }
  return ranks;
}

TEST(Dealing, Tails) {
  const std::string plan = "size: 7 global_batch: 3 tail: ";
  EXPECT_EQ(Dealt(plan + "TAIL_PAD", 3, 3), (ByRank{{0, 3, 6}, {1, 4, -1}, {2, 5, -2}}));
  EXPECT_EQ(Dealt(plan + "TAIL_DROP", 3, 3), (ByRank{{0, 3, 100}, {1, 4, 101}, {2, 5, 102}}));
  EXPECT_EQ(Dealt(plan + "TAIL_EXACT", 3, 3), (ByRank{{0, 3, 6}, {1, 4}, {2, 5}}));
  EXPECT_EQ(Dealt(plan + "TAIL_WRAP", 3, 4),
            (ByRank{{0, 3, 6, 102}, {1, 4, 100, 103}, {2, 5, 101, 104}}));
}

TEST(Dealing, Deals) {
  const std::string plan = "size: 7 global_batch: 4 deal: ";
  EXPECT_EQ(Dealt(plan + "DEAL_BLOCK", 2, 2), (ByRank{{0, 1, 2, 3}, {4, 5, 6, -1}}));
  EXPECT_EQ(Dealt(plan + "DEAL_SAME", 2, 2), ByRank(2, {0, 1, 2, 3, 4, 5, 6}));
}

TEST(Dealing, UnequalSizesKeepTheGlobalBatch) {
  EXPECT_EQ(Dealt("size: 9 batch_sizes: [4, 1]", 2, 1), (ByRank{{0, 2, 3, 4}, {1}}));
  EXPECT_EQ(Dealt("size: 9 global_batch: 5", 2, 1), (ByRank{{0, 2, 4}, {1, 3}}));
}

TEST(Dealing, ADataSetSmallerThanTheWorld) {
  EXPECT_EQ(Dealt("size: 2 global_batch: 10", 5, 1), (ByRank{{0}, {1}, {-1}, {-2}, {-1}}));
  EXPECT_EQ(Dealt("size: 2 global_batch: 5 tail: TAIL_WRAP", 1, 2),
            (ByRank{{0, 1, 100, 101, 200, 201, 300, 301, 400, 401}}));
  EXPECT_EQ(StepsLeft(*Plan::Parse(Text("size: 2 global_batch: 5 tail: TAIL_DROP"), 5), 0), 0);
}

TEST(Dealing, EpochsAreCountedAsChainerDoes) {
  const Plan plan = *Plan::Parse(Text("size: 10 global_batch: 4 tail: TAIL_WRAP end_epoch: 2"), 1);
  EXPECT_EQ(StepsLeft(plan, 0), 5);
  for (int step = 0; step < 5; ++step) {
    const v1::Batch batch = Deal(plan, step).batch();
    EXPECT_THAT(batch.previous_epoch_detail(), DoubleEq(0.4 * step));
    EXPECT_THAT(batch.epoch_detail(), DoubleEq(0.4 * (step + 1)));
    EXPECT_EQ(batch.is_new_epoch(), step == 2 || step == 4);
  }
}

// A plan with a random world, deal and sizes, that goes on from `proto`'s position.
Plan RandomLayout(v1::BatchPlan proto, std::mt19937& random) {
  const int world_size = 1 + static_cast<int>(random() % 5);
  proto.set_deal(static_cast<v1::BatchPlan::Deal>(random() % 3));
  if (proto.deal() == v1::BatchPlan::DEAL_SAME || random() % 2 == 0) {
    proto.set_global_batch(1 + static_cast<int>(random() % 12));
  } else {
    for (int rank = 0; rank < world_size; ++rank) {
      proto.add_batch_sizes(static_cast<int>(random() % 4) + (rank == world_size - 1 ? 1 : 0));
    }
  }
  return Plan::Parse(proto, world_size).value();
}

TEST(Dealing, RestoringInAnyLayoutLosesAndRepeatsNothing) {
  constexpr int64_t kEpochs = 3;
  std::mt19937 random(1);
  for (int trial = 0; trial < 4000; ++trial) {
    v1::BatchPlan proto;
    proto.set_size(1 + static_cast<int>(random() % 60));
    proto.set_tail(static_cast<v1::BatchPlan::Tail>(trial % 4));
    proto.set_end_epoch(kEpochs);
    std::map<int64_t, int> seen;
    for (Plan plan = RandomLayout(proto, random); StepsLeft(plan, 0) > 0;
         plan = RandomLayout(proto, random)) {
      SCOPED_TRACE(plan.proto.ShortDebugString());
      const int64_t steps = std::min<int64_t>(StepsLeft(plan, 0), 1 + (random() % 9));
      double detail = Deal(plan, 0).batch().previous_epoch_detail();
      for (int64_t step = 0; step < steps; ++step) {
        const v1::peer::GlobalBatch global = Deal(plan, step);
        const EpochRange epochs = EpochsOf(plan, step);
        for (int rank = 0; rank < global.sizes_size(); ++rank) {
          const v1::Batch batch = SliceForRank(global, rank, false);
          ASSERT_LE(batch.indices_size(), plan.sizes[rank]);
          for (int i = 0; i < batch.indices_size() - batch.padding(); ++i) {
            ASSERT_EQ(++seen[batch.indices(i)], 1) << batch.indices(i);
            ASSERT_EQ(std::clamp(batch.indices(i) / 100, epochs.first, epochs.last),
                      batch.indices(i) / 100);
          }
        }
        ASSERT_EQ(global.batch().previous_epoch_detail(), detail);
        ASSERT_GT(global.batch().epoch_detail(), detail);
        detail = global.batch().epoch_detail();
        *proto.mutable_start() = global.batch().next();
      }
    }
    for (int64_t epoch = 0; epoch < kEpochs; ++epoch) {
      const auto count =
          std::distance(seen.lower_bound(100 * epoch), seen.lower_bound(100 * (epoch + 1)));
      // Fewer are dropped than the largest world has ranks.
      ASSERT_GE(count, proto.size() - (proto.tail() == v1::BatchPlan::TAIL_DROP ? 4 : 0));
    }
  }
}

TEST(Plan, ErrorsNameTheArgument) {
  for (const auto& [text, expected] : std::map<std::string, std::string>{
           {"global_batch: 4", "size must be"},
           {"size: 9", "global_batch must be"},
           {"size: 9 batch_sizes: [1, 2, 3]", "batch_sizes has 3 entries, but there are 2"},
           {"size: 9 batch_sizes: [0, 0]", "sum of batch_sizes"},
           {"size: 9 batch_sizes: [1, 2] global_batch: 4", "add up to 3"},
           {"size: 9 batch_sizes: [1, 2] deal: DEAL_SAME", "deal=same"},
           {"size: 9 global_batch: 4 order_from: 2", "root must be"},
           {"size: 9 global_batch: 4 max_batch_sizes: 3", "needs balance"},
           {"size: 9 global_batch: 4 balance: true max_batch_sizes: 1", "allows 2 samples"},
           {"size: 9 global_batch: 4 balance: true deal: DEAL_BLOCK", "deal=strided"},
           {"size: 9 global_batch: 4 start { size: 8 }", "saved with size=8"},
           {"size: 9 global_batch: 4 start { left { begin: 3 end: 10 } }", "damaged"}}) {
    EXPECT_THAT(Plan::Parse(Text(text), 2).status().message(), HasSubstr(expected));
  }
}

v1::Pace Pace(int64_t samples, double seconds) {
  v1::Pace pace;
  pace.set_samples(samples);
  pace.set_seconds(seconds);
  return pace;
}

TEST(Balancer, SplitsByRateWithinCapsAndRemembers) {
  const std::string text = "size: 999 global_batch: 70 balance: true ";
  const Plan plan = *Plan::Parse(Text(text), 3);
  Balancer balancer;
  EXPECT_THAT(*balancer.SizesFor(plan, 0, 0), ElementsAre(24, 23, 23));
  for (int rank = 0; rank < 3; ++rank) balancer.Report(rank, Pace(10, 1 << rank));
  balancer.Report(0, Pace(10, 0));
  EXPECT_THAT(*balancer.SizesFor(plan, 0, 1), ElementsAre(40, 20, 10));
  EXPECT_THAT(*balancer.SizesFor(plan, 0, 0), ElementsAre(24, 23, 23));
  EXPECT_THAT(
      *balancer.SizesFor(*Plan::Parse(Text(text + "max_batch_sizes: [25, 99, 99]"), 3), 1, 0),
      ElementsAre(25, 30, 15));

  for (int i = 0; i < 50; ++i) balancer.Report(2, Pace(1, 1000));
  EXPECT_EQ(balancer.SizesFor(plan, 2, 0)->back(), 2);
  for (int64_t step = 0; step < int64_t{Balancer::kStepsKept}; ++step)
    balancer.SizesFor(plan, 3, step);
  EXPECT_FALSE(balancer.SizesFor(plan, 0, 1));
}

}  // namespace
}  // namespace gradkv
