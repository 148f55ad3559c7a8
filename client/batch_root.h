#ifndef GRADKV_CLIENT_BATCH_ROOT_H_
#define GRADKV_CLIENT_BATCH_ROOT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/batches.h"
#include "client/collective_calls.h"
#include "client/session.h"
#include "gradkv/v1/gradkv.pb.h"

namespace gradkv::client {

// What the root of a stream of batches gives the other ranks: the size, the orders and the arrays.
// Only for use while the session is open.
class BatchRoot {
 public:
  // Waits for all ranks, and fills in the plan's size and supplier.
  static absl::StatusOr<BatchRoot> Agree(CollectiveCalls& collectives, const std::string& name,
                                         int rank, const BatchOptions& options,
                                         v1::BatchPlan& plan);

  bool needs_all_indices() const { return loads_ && is_root_; }

  // The request that gives the daemon an epoch's order. An epoch that has begun keeps its order.
  absl::StatusOr<v1::Request> Supply(const v1::GetBatch& call, int64_t epoch);

  // This rank's rows of the root's arrays. Nothing if the root loads none.
  absl::StatusOr<std::vector<Tensor>> ShareArrays(const v1::Batch& batch) const;

 private:
  BatchRoot(CollectiveCalls& collectives, std::string name, bool is_root, BatchOptions options);

  Future<Tensor> Broadcast(const std::string& suffix, const ConstTensorView& x) const;
  absl::StatusOr<std::vector<int64_t>> ShareNumbers(const std::string& suffix,
                                                    const std::vector<int64_t>& numbers) const;

  CollectiveCalls* collectives_;
  std::string name_;
  bool is_root_;
  BatchOptions options_;
  bool loads_ = false;
  std::optional<int64_t> order_epoch_;
  std::vector<int64_t> order_;
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_BATCH_ROOT_H_
