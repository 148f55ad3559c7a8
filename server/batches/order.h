#ifndef GRADKV_SERVER_BATCHES_ORDER_H_
#define GRADKV_SERVER_BATCHES_ORDER_H_

// Which samples make up each step, and who gets which. All of it is a pure function of the plan.

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "gradkv/v1/gradkv.pb.h"

namespace gradkv {

// From this size up, torch.randperm shuffles in another way.
inline constexpr int64_t kShuffleLimit = 214'748'364;
inline constexpr int64_t kMaxGlobalBatch = 1 << 18;
inline constexpr int64_t kMaxStep = int64_t{1} << 62;

// InvalidArgument that names the argument. The functions below need a valid plan.
absl::Status ValidatePlan(const v1::BatchPlan& plan, int64_t step);

int64_t EpochOf(const v1::BatchPlan& plan, int64_t step);

// torch.randperm(size) from a generator with this seed.
std::vector<uint32_t> Shuffle(int64_t size, uint64_t seed);

// One step's samples for all ranks. `order` is its epoch's, and empty for a sequential plan.
v1::Batch CutGlobalBatch(const v1::BatchPlan& plan, int64_t step, std::span<const uint32_t> order,
                         int world_size);

// Every world_size-th sample, from `rank` on.
v1::Batch SliceForRank(const v1::Batch& global, int rank, int world_size);

}  // namespace gradkv

#endif  // GRADKV_SERVER_BATCHES_ORDER_H_
