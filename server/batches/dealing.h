#ifndef GRADKV_SERVER_BATCHES_DEALING_H_
#define GRADKV_SERVER_BATCHES_DEALING_H_

// Which samples make up each step, and who gets which: a pure function of the plan and the step.
// Steps are from 0 to kMaxStep.

#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "gradkv/v1/peer.pb.h"
#include "server/batches/plan.h"

namespace gradkv {

// With this step, and at most kEndless. The functions below need it to be above 0.
int64_t StepsLeft(const Plan& plan, int64_t step);

// The epochs whose orders the step draws on. There is more than one only with TAIL_WRAP.
struct EpochRange {
  int64_t first;
  int64_t last;
};
EpochRange EpochsOf(const Plan& plan, int64_t step);

// The sample at a position in an epoch's order.
using SampleAt = absl::FunctionRef<int64_t(int64_t epoch, int64_t position)>;

// `sizes` are the plan's, or balanced ones with the same sum. They decide only who gets a sample,
// not which samples there are, except with DEAL_BLOCK. Leaves `plan` and `step` unset.
v1::peer::GlobalBatch DealStep(const Plan& plan, int64_t step, std::span<const int64_t> sizes,
                               SampleAt sample_at);

// What GetBatch returns to one rank.
v1::Batch SliceForRank(const v1::peer::GlobalBatch& global, int rank, bool whole);

}  // namespace gradkv

#endif  // GRADKV_SERVER_BATCHES_DEALING_H_
