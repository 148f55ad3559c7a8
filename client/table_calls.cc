#include "client/table_calls.h"

#include <array>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/arguments.h"
#include "client/key_calls.h"
#include "client/payload.h"
#include "client/transfer.h"
#include "proto/convert.h"
#include "tensor/status.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

using Timeout = std::optional<absl::Duration>;

absl::Status CheckIds(const ConstTensorView& ids) {
  GRADKV_RETURN_IF_ERROR(CheckTensor(ids.spec, ids.data));
  if (ids.spec.dtype == DType::kInt64) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the ids must be int64, but are ", ids.spec.ToString()));
}

absl::Status CheckIsTable(size_t /*index*/, const KeyFacts& key) {
  if (key.is_table) return absl::OkStatus();
  return absl::InvalidArgumentError("the key is not a table; InitTable makes one");
}

// `rows` has one row for each id. It may be flat, as a vector is; else it ends with the width.
absl::Status CheckRowsFit(const TensorSpec& ids, const TensorSpec& rows, const KeyFacts& key) {
  GRADKV_RETURN_IF_ERROR(CheckIsTable(0, key));
  const int64_t width = key.spec.shape.at(0);
  if (rows.dtype == key.spec.dtype && rows.elements() % width == 0 &&
      rows.elements() / width == ids.elements() &&
      (rows.shape.size() <= 1 || rows.shape.back() == width)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat("a row is ", key.spec.ToString(),
                                                 " and there are ", ids.elements(),
                                                 " ids, but the rows are ", rows.ToString()));
}

absl::Status CheckCall(std::string_view call, const Key& key, Timeout timeout,
                       const absl::Status& others) {
  absl::Status status = CheckName(key.name);
  status.Update(CheckTimeout(timeout));
  status.Update(others);
  return status.ok() ? status : WithContext(Describe(call, key.name), status);
}

absl::StatusOr<Transfer> Named(std::string_view call, const Key& key,
                               absl::StatusOr<Transfer> transfer) {
  if (transfer.ok()) return transfer;
  return WithContext(Describe(call, key.name), transfer.status());
}

v1::Request PullRequest(const Key& key, Timeout timeout) {
  v1::Request request = NewRequest(timeout);
  request.mutable_pull_rows()->set_key(key.name);
  return request;
}

}  // namespace

absl::Status TableCalls::Init(const Key& key, int64_t width, const TableOptions& options,
                              const Done<>& done) {
  const TensorSpec row{options.dtype, {width}};
  const UpdateRule rule{options.reduce, options.optimizer, options.mode};
  absl::Status status =
      width > 0
          ? row.Validate()
          : absl::InvalidArgumentError(absl::StrCat("the width must be above 0, not ", width));
  status.Update(rule.Validate(row.dtype));
  status.Update(options.init.Validate());
  GRADKV_RETURN_IF_ERROR(CheckCall("init_table", key, options.timeout, status));
  Round round{.call = "init_table",
              .turn = space_.lanes().Enter({&key, 1}).front(),
              .request = NewRequest(options.timeout),
              .creates = KeyFacts{row, rule.mode, /*is_table=*/true}};
  *round.request.mutable_tensor() = ToProto(row);
  v1::InitTable& call = *round.request.mutable_init_table();
  call.set_key(key.name);
  *call.mutable_rule() = ToProto(rule);
  *call.mutable_init() = ToProto(options.init);
  space_.Send(std::move(round), done);
  return absl::OkStatus();
}

absl::Status TableCalls::Push(const Key& key, const ConstTensorView& ids,
                              const ConstTensorView& rows, const PushOptions& options,
                              const Done<>& done) {
  constexpr std::string_view kCall = "push_rows";
  const bool reads = options.weight != 0;
  absl::Status status = CheckIds(ids);
  status.Update(reads ? CheckTensor(rows.spec, rows.data) : rows.spec.Validate());
  GRADKV_RETURN_IF_ERROR(CheckCall(kCall, key, options.timeout, status));
  TensorSpec sent{rows.spec.dtype};
  const auto fits = [&](size_t, const KeyFacts& table) {
    GRADKV_RETURN_IF_ERROR(CheckRowsFit(ids.spec, rows.spec, table));
    sent.shape = {reads ? static_cast<int64_t>(ids.spec.elements()) : 0, table.spec.shape[0]};
    return absl::OkStatus();
  };
  GRADKV_ASSIGN_OR_RETURN(const std::vector<TurnPtr> turns, space_.Enter(kCall, {&key, 1}, fits));
  const std::array inputs = {ids, rows};
  absl::StatusOr<Transfer> transfer =
      Named(kCall, key, Transfer::ViaHost(places_, sent, std::span(inputs).first(reads ? 2 : 0)));
  if (!transfer.ok()) {
    space_.lanes().Exit(*turns[0]);
    return transfer.status();
  }
  Round round{kCall, turns[0], NewRequest(options.timeout), *std::move(transfer)};
  SetPush(key, options, *round.request.mutable_push_rows());
  space_.Send(std::move(round), done);
  return absl::OkStatus();
}

absl::Status TableCalls::Pull(const Key& key, const ConstTensorView& ids, const TensorView& out,
                              const CallOptions& options, const Done<>& done) {
  constexpr std::string_view kCall = "pull_rows";
  absl::Status status = CheckIds(ids);
  status.Update(CheckTensor(out.spec, out.data));
  GRADKV_RETURN_IF_ERROR(CheckCall(kCall, key, options.timeout, status));
  TensorView shaped = out;  // As the daemon will describe it.
  GRADKV_RETURN_IF_ERROR(space_.Check(kCall, {&key, 1}, [&](size_t, const KeyFacts& table) {
    GRADKV_RETURN_IF_ERROR(CheckRowsFit(ids.spec, out.spec, table));
    shaped.spec.shape = ids.spec.shape;
    shaped.spec.shape.push_back(table.spec.shape[0]);
    return absl::OkStatus();
  }));
  GRADKV_ASSIGN_OR_RETURN(
      Transfer transfer,
      Named(kCall, key, Transfer::ViaHost(places_, ids.spec, {&ids, 1}, &shaped)));
  space_.SendRead(kCall, key.name, PullRequest(key, options.timeout), std::move(transfer), done);
  return absl::OkStatus();
}

absl::Status TableCalls::Pull(const Key& key, const ConstTensorView& ids,
                              const CallOptions& options, Done<Tensor> done) {
  constexpr std::string_view kCall = "pull_rows";
  GRADKV_RETURN_IF_ERROR(CheckCall(kCall, key, options.timeout, CheckIds(ids)));
  GRADKV_ASSIGN_OR_RETURN(Transfer transfer,
                          Named(kCall, key, Transfer::ViaHost(places_, ids.spec, {&ids, 1})));
  v1::Request request = PullRequest(key, options.timeout);
  GRADKV_RETURN_IF_ERROR(WithContext(Describe(kCall, key.name), transfer.Load(nullptr, request)));
  space_.SendRead(
      kCall, key.name, std::move(request),
      [done = std::move(done)](const auto& answer) { done(TakeTensor(answer)); }, transfer.notes());
  return absl::OkStatus();
}

absl::Status TableCalls::Delete(const Key& key, const ConstTensorView& ids,
                                const CallOptions& options, const Done<>& done) {
  constexpr std::string_view kCall = "delete_rows";
  GRADKV_RETURN_IF_ERROR(CheckCall(kCall, key, options.timeout, CheckIds(ids)));
  GRADKV_ASSIGN_OR_RETURN(Transfer transfer,
                          Named(kCall, key, Transfer::ViaHost(places_, ids.spec, {&ids, 1})));
  GRADKV_ASSIGN_OR_RETURN(const std::vector<TurnPtr> turns,
                          space_.Enter(kCall, {&key, 1}, CheckIsTable));
  Round round{kCall, turns[0], NewRequest(options.timeout), std::move(transfer)};
  round.request.mutable_delete_rows()->set_key(key.name);
  space_.Send(std::move(round), done);
  return absl::OkStatus();
}

absl::Status TableCalls::Export(const Key& key, int part, Done<Rows> done) {
  GRADKV_RETURN_IF_ERROR(CheckKeys("export_rows", {&key, 1}));
  v1::Request request;
  request.mutable_export_rows()->set_key(key.name);
  request.mutable_export_rows()->set_part(part);
  space_.SendRead("export_rows", key.name, std::move(request),
                  [done = std::move(done)](const auto& answer) { done(TakeRows(answer)); });
  return absl::OkStatus();
}

}  // namespace gradkv::client
