#include "server/batches/plan.h"

#include <numeric>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

constexpr int64_t kMaxEpoch = int64_t{1} << 60;

absl::Status Invalid(const auto&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

absl::Status CheckRange(std::string_view name, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return Invalid(name, " must be from ", least, " to ", most, ", but is ", value);
}

int64_t Sum(const std::vector<int64_t>& values) {
  return std::accumulate(values.begin(), values.end(), int64_t{0});
}

absl::Status CheckStart(const v1::BatchPlan& plan) {
  const v1::BatchPosition& start = plan.start();
  GRADKV_RETURN_IF_ERROR(CheckRange("epoch", start.epoch(), 0, kMaxEpoch));
  if (start.size() != 0 && (start.size() != plan.size() || start.seed() != plan.seed())) {
    return Invalid("the position was saved with size=", start.size(), " and seed=", start.seed(),
                   ", but these batches have size=", plan.size(), " and seed=", plan.seed());
  }
  int64_t reached = 0;
  for (const v1::BatchPosition::Range& range : start.left()) {
    if (range.begin() < reached || range.end() <= range.begin() || range.end() > plan.size()) {
      return Invalid("the position is damaged: its ranges are not ascending parts of an epoch");
    }
    reached = range.end();
  }
  return absl::OkStatus();
}

absl::Status SetSizes(int world_size, Plan& plan) {
  const v1::BatchPlan& proto = plan.proto;
  const bool same = proto.deal() == v1::BatchPlan::DEAL_SAME;
  if (proto.batch_sizes().empty()) {
    GRADKV_RETURN_IF_ERROR(CheckRange("global_batch", proto.global_batch(), 1, kMaxGlobalBatch));
    plan.global_batch = proto.global_batch();
    const int ways = same ? 1 : world_size;
    for (int rank = 0; rank < ways; ++rank) {
      plan.sizes.push_back((plan.global_batch + ways - 1 - rank) / ways);
    }
    return absl::OkStatus();
  }
  if (same || proto.balance()) {
    return Invalid("batch_sizes does not go with ", same ? "deal=same" : "balance",
                   "; give global_batch");
  }
  if (proto.batch_sizes_size() != world_size) {
    return Invalid("batch_sizes has ", proto.batch_sizes_size(), " entries, but there are ",
                   world_size, " ranks");
  }
  for (const int64_t size : proto.batch_sizes()) {
    GRADKV_RETURN_IF_ERROR(CheckRange("each of batch_sizes", size, 0, kMaxGlobalBatch));
    plan.sizes.push_back(size);
  }
  plan.global_batch = Sum(plan.sizes);
  if (proto.global_batch() != 0 && proto.global_batch() != plan.global_batch) {
    return Invalid("batch_sizes add up to ", plan.global_batch, ", but global_batch is ",
                   proto.global_batch());
  }
  return CheckRange("the sum of batch_sizes", plan.global_batch, 1, kMaxGlobalBatch);
}

absl::Status SetCaps(int world_size, Plan& plan) {
  const auto& given = plan.proto.max_batch_sizes();
  if (!plan.proto.balance()) {
    return given.empty() ? absl::OkStatus() : Invalid("max_batch_sizes needs balance");
  }
  if (plan.proto.deal() != v1::BatchPlan::DEAL_STRIDED)
    return Invalid("balance needs deal=strided");
  if (given.size() > 1 && given.size() != world_size) {
    return Invalid("max_batch_sizes has ", given.size(), " entries, but there are ", world_size,
                   " ranks");
  }
  for (int rank = 0; rank < world_size; ++rank) {
    plan.caps.push_back(given.empty() ? plan.global_batch : given[rank % given.size()]);
    GRADKV_RETURN_IF_ERROR(CheckRange("max_batch_sizes", plan.caps.back(), 1, INT32_MAX));
  }
  if (Sum(plan.caps) >= plan.global_batch) return absl::OkStatus();
  return Invalid("max_batch_sizes allows ", Sum(plan.caps), " samples in all, but global_batch is ",
                 plan.global_batch);
}

}  // namespace

absl::StatusOr<Plan> Plan::Parse(const v1::BatchPlan& proto, int world_size) {
  GRADKV_RETURN_IF_ERROR(CheckRange("size", proto.size(), 1, kEndless));
  if (!v1::BatchPlan::Tail_IsValid(proto.tail())) return Invalid("unknown tail ", proto.tail());
  if (!v1::BatchPlan::Deal_IsValid(proto.deal())) return Invalid("unknown deal ", proto.deal());
  GRADKV_RETURN_IF_ERROR(CheckRange("root", proto.order_from(), 0, world_size - 1));
  GRADKV_RETURN_IF_ERROR(CheckStart(proto));
  Plan plan{.proto = proto};
  GRADKV_RETURN_IF_ERROR(SetSizes(world_size, plan));
  GRADKV_RETURN_IF_ERROR(SetCaps(world_size, plan));
  return plan;
}

}  // namespace gradkv
