#include "server/batches/order.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

int64_t StepsPerEpoch(const v1::BatchPlan& plan) {
  return (plan.size() - 1) / plan.global_batch() + 1;
}

absl::Status CheckRange(std::string_view name, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(name, " must be from ", least, " to ", most, ", but is ", value));
}

}  // namespace

absl::Status ValidatePlan(const v1::BatchPlan& plan, int64_t step) {
  GRADKV_RETURN_IF_ERROR(
      plan.sequential() ? CheckRange("size", plan.size(), 1, kMaxStep)
                        : CheckRange("size, when shuffled,", plan.size(), 1, kShuffleLimit - 1));
  GRADKV_RETURN_IF_ERROR(CheckRange("global_batch", plan.global_batch(), 1, kMaxGlobalBatch));
  return CheckRange("step", step, 0, kMaxStep);
}

int64_t EpochOf(const v1::BatchPlan& plan, int64_t step) { return step / StepsPerEpoch(plan); }

std::vector<uint32_t> Shuffle(int64_t size, uint64_t seed) {
  std::vector<uint32_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  // Not std::shuffle, whose result differs between standard libraries.
  std::mt19937 generator(static_cast<uint32_t>(seed));
  for (size_t i = 0; i + 1 < order.size(); ++i) {
    std::swap(order[i], order[i + generator() % (order.size() - i)]);
  }
  return order;
}

v1::Batch CutGlobalBatch(const v1::BatchPlan& plan, int64_t step, std::span<const uint32_t> order,
                         int world_size) {
  const int64_t first = step % StepsPerEpoch(plan) * plan.global_batch();
  const int64_t real = std::min(plan.global_batch(), plan.size() - first);
  const int64_t padded =
      std::min(plan.global_batch(), (real + world_size - 1) / world_size * world_size);
  v1::Batch batch;
  batch.set_epoch(EpochOf(plan, step));
  batch.set_padding(padded - real);
  for (int64_t i = 0; i < padded; ++i) {
    const int64_t position = (first + i) % plan.size();
    batch.add_indices(order.empty() ? position : order[position]);
  }
  return batch;
}

v1::Batch SliceForRank(const v1::Batch& global, int rank, int world_size) {
  v1::Batch slice;
  slice.set_epoch(global.epoch());
  for (int i = rank; i < global.indices_size(); i += world_size) {
    slice.add_indices(global.indices(i));
    if (global.indices_size() - i <= global.padding()) slice.set_padding(slice.padding() + 1);
  }
  return slice;
}

}  // namespace gradkv
