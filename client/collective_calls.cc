#include "client/collective_calls.h"

#include <utility>

#include "client/arguments.h"
#include "client/payload.h"
#include "client/transfer.h"
#include "proto/convert.h"
#include "tensor/status.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

// A collective with no name is named after its call.
std::string_view NameOr(std::string_view name, std::string_view call) {
  return name.empty() ? call : name;
}

absl::StatusOr<Transfer> PlanTransfer(Places& places, const std::optional<ConstTensorView>& x,
                                      const TensorView* result) {
  if (result != nullptr) {
    GRADKV_RETURN_IF_ERROR(CheckTensor(result->spec, result->data));
    return Transfer::Direct(places, result->spec, x ? &*x : nullptr, result);
  }
  if (!x) return Transfer();
  GRADKV_RETURN_IF_ERROR(CheckTensor(x->spec, x->data));
  return Transfer::ViaHost(places, x->spec, {&*x, 1});
}

}  // namespace

absl::StatusOr<Round> CollectiveCalls::Begin(std::string_view call, std::string_view name,
                                             std::optional<absl::Duration> timeout,
                                             const std::optional<ConstTensorView>& x,
                                             const TensorView* result) {
  absl::Status status = CheckName(name);
  status.Update(CheckTimeout(timeout));
  absl::StatusOr<Transfer> transfer = status.ok() ? PlanTransfer(places_, x, result) : status;
  if (!transfer.ok()) return WithContext(Describe(call, name), transfer.status());
  const Key key(name);
  return Round{call, lanes_.Enter({&key, 1}).front(), NewRequest(timeout), *std::move(transfer)};
}

void CollectiveCalls::Send(Round round, Session::OnAnswer on_answer) {
  SendRound(session_, lanes_, std::move(round), std::move(on_answer));
}

absl::Status CollectiveCalls::AllReduce(std::string_view name, const TensorView& x,
                                        const AllReduceOptions& options, Done<> done) {
  if (const absl::Status status = options.compression.Validate(x.spec.dtype); !status.ok()) {
    return WithContext(Describe("all_reduce", name), status);
  }
  std::optional<ConstTensorView> input;
  if (options.weight != 0) input = x;
  GRADKV_ASSIGN_OR_RETURN(Round round, Begin("all_reduce", name, options.timeout, input, &x));
  v1::AllReduce& call = *round.request.mutable_all_reduce();
  call.set_name(name);
  call.set_reduce(ToProto(options.reduce));
  call.set_weight(options.weight);
  call.set_priority(options.priority);
  if (options.compression.active()) *call.mutable_compression() = ToProto(options.compression);
  Send(std::move(round),
       [done = std::move(done)](const absl::StatusOr<Answer>& answer) { done(answer.status()); });
  return absl::OkStatus();
}

absl::Status CollectiveCalls::Barrier(const BarrierOptions& options, Done<> done) {
  const std::string_view name = NameOr(options.name, "barrier");
  GRADKV_ASSIGN_OR_RETURN(Round round, Begin("barrier", name, options.timeout, std::nullopt));
  round.request.mutable_barrier()->set_name(name);
  Send(std::move(round),
       [done = std::move(done)](const absl::StatusOr<Answer>& answer) { done(answer.status()); });
  return absl::OkStatus();
}

absl::Status CollectiveCalls::Broadcast(const std::optional<ConstTensorView>& x,
                                        const RootOptions& options, Done<Tensor> done) {
  const std::string_view name = NameOr(options.name, "broadcast");
  GRADKV_ASSIGN_OR_RETURN(Round round, Begin("broadcast", name, options.timeout, x));
  round.request.mutable_broadcast()->set_name(name);
  round.request.mutable_broadcast()->set_root(options.root);
  Send(std::move(round), [done = std::move(done)](const absl::StatusOr<Answer>& answer) {
    done(TakeTensor(answer));
  });
  return absl::OkStatus();
}

absl::Status CollectiveCalls::Gather(const ConstTensorView& x, const RootOptions& options,
                                     Done<std::vector<Tensor>> done) {
  const std::string_view name = NameOr(options.name, "gather");
  GRADKV_ASSIGN_OR_RETURN(Round round, Begin("gather", name, options.timeout, x));
  round.request.mutable_gather()->set_name(name);
  round.request.mutable_gather()->set_root(options.root);
  Send(std::move(round), [done = std::move(done)](const absl::StatusOr<Answer>& answer) {
    done(TakeTensors(answer));
  });
  return absl::OkStatus();
}

}  // namespace gradkv::client
