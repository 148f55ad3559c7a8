#include "server/batches/order.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

namespace gradkv {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

v1::BatchPlan Plan(int64_t size, int64_t global_batch) {
  v1::BatchPlan plan;
  plan.set_size(size);
  plan.set_global_batch(global_batch);
  return plan;
}

TEST(Shuffle, IsTorchsRandperm) {
  EXPECT_THAT(Shuffle(10, 0), ElementsAre(4, 1, 7, 5, 3, 9, 0, 8, 6, 2));
  EXPECT_THAT(Shuffle(10, 42), ElementsAre(2, 6, 1, 8, 4, 5, 0, 9, 3, 7));
}

TEST(GlobalBatch, DealsEverySampleOncePerEpochAndMarksThePadding) {
  for (int size = 1; size < 20; ++size) {
    for (int global_batch = 1; global_batch < 10; ++global_batch) {
      for (int world = 1; world < 6; ++world) {
        const v1::BatchPlan plan = Plan(size, global_batch);
        const std::vector<uint32_t> order = Shuffle(size, 3);
        std::vector<int> seen(size);
        for (int64_t step = 0; EpochOf(plan, step) == 0; ++step) {
          const v1::Batch global = CutGlobalBatch(plan, step, order, world);
          ASSERT_LE(global.indices_size(), global_batch);
          for (int rank = 0; rank < world; ++rank) {
            const v1::Batch slice = SliceForRank(global, rank, world);
            if (global_batch % world == 0) {
              ASSERT_EQ(slice.indices_size() * world, global.indices_size());
            }
            for (int i = 0; i < slice.indices_size() - slice.padding(); ++i)
              ++seen[slice.indices(i)];
          }
        }
        ASSERT_THAT(seen, Each(1));
      }
    }
  }
}

TEST(GlobalBatch, PadsFromTheStartOfTheOrder) {
  const v1::Batch last = CutGlobalBatch(Plan(7, 6), 3, {}, 3);
  EXPECT_THAT(last.indices(), ElementsAre(6, 0, 1));
  EXPECT_EQ(last.epoch(), 1);
}

TEST(ValidatePlan, NamesTheArgument) {
  EXPECT_THAT(ValidatePlan(Plan(0, 1), 0).message(), HasSubstr("size"));
  EXPECT_THAT(ValidatePlan(Plan(kShuffleLimit, 1), 0).message(), HasSubstr("when shuffled"));
  EXPECT_THAT(ValidatePlan(Plan(1, 0), 0).message(), HasSubstr("global_batch"));
  EXPECT_THAT(ValidatePlan(Plan(1, 1), -1).message(), HasSubstr("step"));
}

}  // namespace
}  // namespace gradkv
