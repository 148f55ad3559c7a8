// Batches on their way from the dealer to the workers.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstring>
#include <string>
#include <vector>

#include "tests/server/simulation.h"

namespace gradkv {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Batches : public ::testing::Test {
 protected:
  Batches() {
    request_.mutable_plan()->set_size(10);
    request_.mutable_plan()->set_global_batch(4);
  }

  Ticket Get(int rank, int64_t step) {
    Call call = MakeCall(Verb::kGetBatch, "train");
    call.batch = request_;
    call.batch.set_step(step);
    return job_.Submit(rank, std::move(call));
  }

  Ticket Supply(int rank, int64_t epoch, const std::vector<int64_t>& order) {
    Call call = MakeCall(Verb::kSupplyOrder, "train");
    call.tensor = {DType::kInt64, {std::ssize(order)}};
    call.order.set_epoch(epoch);
    std::vector<float> bits(2 * order.size());
    std::memcpy(bits.data(), order.data(), call.tensor.bytes());
    Ticket ticket = job_.Submit(rank, std::move(call), bits);
    job_.Run();
    return ticket;
  }

  Simulation job_{{.ranks = {{0}, {1}}}};
  v1::GetBatch request_;
};

TEST_F(Batches, LaterStepsAreThereBeforeTheyAreNeeded) {
  const Ticket first = Get(1, 0);
  EXPECT_FALSE(first->done());
  job_.Run();
  EXPECT_THAT(first->reply->batch().indices(), ElementsAre(1, 5));
  EXPECT_THAT(Get(1, 1)->reply->batch().indices(), ElementsAre(9, 8));
}

TEST_F(Batches, AWorkerFarBehindGetsTheSameOnes) {
  std::array<std::vector<std::string>, 2> passes;
  for (std::vector<std::string>& pass : passes) {
    for (int64_t step = 0; step < 100; ++step) {
      const Ticket batch = Get(1, step);
      job_.Run();
      ASSERT_THAT(batch, Succeeded());
      EXPECT_EQ(batch->reply->batch().epoch(), step / 3);
      pass.push_back(batch->reply->batch().SerializeAsString());
    }
  }
  EXPECT_EQ(passes[0], passes[1]);
}

TEST_F(Batches, AnotherPlanOrPositionIsRefused) {
  Get(0, 0);
  request_.mutable_plan()->mutable_start()->set_epoch(2);
  const Ticket restored = Get(1, 0);
  request_.mutable_plan()->set_seed(2);
  const Ticket reseeded = Get(1, 0);
  job_.Run();
  EXPECT_THAT(restored, Failed(StatusCode::kInvalidArgument, HasSubstr("a position in epoch 2")));
  EXPECT_THAT(reseeded, Failed(StatusCode::kInvalidArgument,
                               HasSubstr("rank 1 gave seed=2, but rank 0 gave seed=0")));
}

TEST_F(Batches, TheRootIsAskedForEachOrderAndTheOthersWait) {
  request_.mutable_plan()->set_size(4);
  request_.mutable_plan()->set_order_from(1);
  const Ticket first = Get(0, 0);
  job_.Run();
  EXPECT_FALSE(first->done());
  EXPECT_TRUE(Get(1, 0)->reply->batch().has_order_wanted());
  EXPECT_THAT(Supply(1, 0, {7, -1, 9, 8}),
              Failed(StatusCode::kInvalidArgument, HasSubstr("negative")));
  EXPECT_THAT(Supply(1, 0, {7, 7, 9, 8}), Succeeded());
  EXPECT_THAT(first->reply->batch().indices(), ElementsAre(7, 9));
  EXPECT_EQ(Get(1, 1)->reply->batch().order_wanted(), 1);

  const Ticket late = Get(0, 1);
  job_.Advance(Simulation::kProgressTimeout);
  EXPECT_THAT(late, Failed(StatusCode::kDeadlineExceeded, HasSubstr("no order from rank 1")));
  const Ticket misfit = Get(0, 1);
  Supply(1, 1, {1});
  EXPECT_THAT(misfit, Failed(StatusCode::kInvalidArgument, HasSubstr("has 1 entries")));

  const Ticket orphan = Get(0, 2);
  job_.Submit(1, MakeCall(Verb::kClose));
  job_.Run();
  EXPECT_THAT(orphan,
              Failed(StatusCode::kFailedPrecondition, HasSubstr("rank 1 (host h1) has gone")));
}

TEST_F(Batches, ClosingDoesNotWaitForAnOrder) {
  request_.mutable_plan()->set_order_from(1);
  Get(0, 0);
  EXPECT_THAT(job_.Submit(0, MakeCall(Verb::kClose)), Succeeded());
}

TEST_F(Batches, BalancedStepsStayWholeWhileTheSplitMoves) {
  request_.mutable_plan()->set_size(1000);
  request_.mutable_plan()->set_global_batch(40);
  request_.mutable_plan()->set_balance(true);
  request_.mutable_pace()->set_samples(10);
  std::array<int, 2> sizes{};
  for (int64_t step = 0; step < 5; ++step) {
    for (int rank = 0; rank < 2; ++rank) {
      request_.mutable_pace()->set_seconds(rank == 0 ? 1 : 3);
      const Ticket batch = Get(rank, step);
      job_.Run();
      sizes[rank] = batch->reply->batch().indices_size();
    }
    EXPECT_EQ(sizes[0] + sizes[1], 40);
  }
  EXPECT_THAT(sizes, ElementsAre(30, 10));
}

}  // namespace
}  // namespace gradkv
