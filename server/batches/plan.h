#ifndef GRADKV_SERVER_BATCHES_PLAN_H_
#define GRADKV_SERVER_BATCHES_PLAN_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "gradkv/v1/gradkv.pb.h"

namespace gradkv {

inline constexpr int64_t kMaxGlobalBatch = 1 << 18;
inline constexpr int64_t kMaxStep = int64_t{1} << 42;
inline constexpr int64_t kEndless = int64_t{1} << 62;

// A BatchPlan that has been checked against a world size, with its defaults filled in.
struct Plan {
  // InvalidArgument that names the argument.
  static absl::StatusOr<Plan> Parse(const v1::BatchPlan& proto, int world_size);

  bool shuffled() const { return !proto.sequential() && !proto.has_order_from(); }

  v1::BatchPlan proto;
  int64_t global_batch = 0;

  // What each rank gets of a full window, unless it is balanced. With DEAL_SAME there is one.
  std::vector<int64_t> sizes;
  std::vector<int64_t> caps;  // By rank, for balancing.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_BATCHES_PLAN_H_
