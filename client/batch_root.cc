#include "client/batch_root.h"

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/outcome.h"
#include "proto/convert.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

absl::StatusOr<Tensor> RowsOf(const Tensor& whole, const v1::Batch& batch) {
  TensorSpec spec = whole.spec();
  if (spec.shape.empty() || spec.shape[0] != batch.global_size()) {
    return absl::InvalidArgumentError(absl::StrCat("the root's load returned ", spec.ToString(),
                                                   " for ", batch.global_size(), " indices"));
  }
  const size_t row = spec.bytes() / batch.global_size();
  spec.shape[0] = batch.indices_size();
  return Tensor(spec, whole.buffer().Slice(batch.offset() * row, spec.bytes()));
}

}  // namespace

BatchRoot::BatchRoot(CollectiveCalls& collectives, std::string name, bool is_root,
                     BatchOptions options)
    : collectives_(&collectives),
      name_(std::move(name)),
      is_root_(is_root),
      options_(std::move(options)) {}

absl::StatusOr<BatchRoot> BatchRoot::Agree(CollectiveCalls& collectives, const std::string& name,
                                           int rank, const BatchOptions& options,
                                           v1::BatchPlan& plan) {
  BatchRoot root(collectives, name, options.root == rank, options);
  GRADKV_ASSIGN_OR_RETURN(
      const std::vector<int64_t> facts,
      root.ShareNumbers("setup", {options.size, options.order ? 1 : 0, options.load ? 1 : 0}));
  plan.set_size(facts[0]);
  if (facts[1] != 0) plan.set_order_from(options.root.value_or(0));
  root.loads_ = facts[2] != 0;
  return root;
}

absl::StatusOr<v1::Request> BatchRoot::Supply(const v1::GetBatch& call, int64_t epoch) {
  const v1::BatchPosition& start = call.plan().start();
  if (order_epoch_ != epoch || start.epoch() != epoch || start.left().empty()) {
    order_ = options_.order(epoch);
    order_epoch_ = epoch;
  }
  if (std::ssize(order_) != options_.size) {
    order_epoch_.reset();
    return absl::InvalidArgumentError(absl::StrCat("order(", epoch, ") returned ", order_.size(),
                                                   " indices, but size is ", options_.size));
  }
  const ConstTensorView view(order_);
  v1::Request request;
  *request.mutable_tensor() = ToProto(view.spec);
  request.set_data(std::string_view(reinterpret_cast<const char*>(view.data), view.spec.bytes()));
  v1::SupplyOrder& supply = *request.mutable_supply_order();
  supply.set_name(call.name());
  supply.set_pass(call.pass());
  supply.set_epoch(epoch);
  return request;
}

absl::StatusOr<std::vector<Tensor>> BatchRoot::ShareArrays(const v1::Batch& batch) const {
  std::vector<Tensor> arrays;
  if (!loads_) return arrays;
  if (is_root_) arrays = options_.load(batch.global_indices());
  GRADKV_ASSIGN_OR_RETURN(const std::vector<int64_t> count,
                          ShareNumbers("arrays", {std::ssize(arrays)}));
  arrays.resize(count[0]);
  std::vector<Future<Tensor>> shared;
  shared.reserve(arrays.size());
  for (const Tensor& array : arrays) {
    shared.push_back(Broadcast(absl::StrCat("arrays/", shared.size()), array));
  }
  // All are waited for, since the root's may be lent.
  absl::Status status;
  for (size_t i = 0; i < arrays.size(); ++i) {
    absl::StatusOr<Tensor> rows = shared[i].Wait();
    if (rows.ok()) rows = RowsOf(*rows, batch);
    status.Update(rows.status());
    if (rows.ok()) arrays[i] = *std::move(rows);
  }
  GRADKV_RETURN_IF_ERROR(status);
  return arrays;
}

Future<Tensor> BatchRoot::Broadcast(const std::string& suffix, const ConstTensorView& x) const {
  const RootOptions options{options_.root.value_or(0), absl::StrCat(name_, "/", suffix),
                            options_.timeout};
  return Launch<Tensor>(/*failures=*/nullptr, [&](const Done<Tensor>& done) {
    return collectives_->Broadcast(is_root_ ? std::optional(x) : std::nullopt, options, done);
  });
}

absl::StatusOr<std::vector<int64_t>> BatchRoot::ShareNumbers(
    const std::string& suffix, const std::vector<int64_t>& numbers) const {
  const ConstTensorView own(numbers);
  GRADKV_ASSIGN_OR_RETURN(const Tensor shared, Broadcast(suffix, own).Wait());
  if (shared.spec() != own.spec) {
    return absl::InvalidArgumentError(
        absl::StrCat("the root uses the name \"", name_, "/", suffix, "\" for something else"));
  }
  const std::span<const int64_t> values = shared.values<int64_t>();
  return std::vector(values.begin(), values.end());
}

}  // namespace gradkv::client
