#ifndef GRADKV_CLIENT_COLLECTIVE_CALLS_H_
#define GRADKV_CLIENT_COLLECTIVE_CALLS_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "client/lanes.h"
#include "client/options.h"
#include "client/outcome.h"
#include "client/places.h"
#include "client/round.h"
#include "client/session.h"
#include "tensor/tensor.h"

namespace gradkv::client {

// The collectives of Client. Thread-safe. Must outlive the session's Close.
class CollectiveCalls {
 public:
  CollectiveCalls(Session& session, Places& places) : session_(session), places_(places) {}

  absl::Status AllReduce(std::string_view name, const TensorView& x,
                         const AllReduceOptions& options, Done<> done);
  absl::Status Barrier(const BarrierOptions& options, Done<> done);

  // Only the root has an `x`.
  absl::Status Broadcast(const std::optional<ConstTensorView>& x, const RootOptions& options,
                         Done<Tensor> done);

  absl::Status Gather(const ConstTensorView& x, const RootOptions& options,
                      Done<std::vector<Tensor>> done);

  void DropSlots() { lanes_.DropSlots(); }

 private:
  // Checks the arguments and takes the name's turn. `x`, if given, becomes the round's input, and
  // `result`, which only an all-reduce has, its output.
  absl::StatusOr<Round> Begin(std::string_view call, std::string_view name,
                              std::optional<absl::Duration> timeout,
                              const std::optional<ConstTensorView>& x,
                              const TensorView* result = nullptr);

  void Send(Round round, Session::OnAnswer on_answer);

  Session& session_;
  Places& places_;
  Lanes lanes_;
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_COLLECTIVE_CALLS_H_
