#include "client/key_calls.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "client/arguments.h"
#include "client/payload.h"
#include "client/transfer.h"
#include "proto/convert.h"
#include "tensor/status.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

// `check` gets the index of each key and its tensor.
absl::Status CheckCall(std::string_view call, KeyCalls::Keys keys, size_t tensors,
                       std::optional<absl::Duration> timeout,
                       absl::FunctionRef<absl::Status(size_t)> check) {
  if (tensors != keys.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        call, ": the list has ", keys.size(), " keys, so it needs as many tensors, not ", tensors));
  }
  GRADKV_RETURN_IF_ERROR(CheckKeys(call, keys));
  for (size_t i = 0; i < keys.size(); ++i) {
    absl::Status status = CheckTimeout(timeout);
    status.Update(check(i));
    if (!status.ok()) return WithContext(Describe(call, keys[i].name), status);
  }
  return absl::OkStatus();
}

absl::Status NothingToCheck(size_t /*index*/) { return absl::OkStatus(); }

absl::Status CheckOutputFits(const ConstTensorView& x, const TensorView& out) {
  GRADKV_RETURN_IF_ERROR(CheckTensor(out.spec, out.data));
  if (out.spec != x.spec) {
    return absl::InvalidArgumentError(absl::StrCat("the output is ", out.spec.ToString(),
                                                   ", but the input is ", x.spec.ToString()));
  }
  const auto [low, high] = std::minmax<const std::byte*>({x.data, out.data}, std::less());
  if (low != nullptr && low != high && std::less()(high, low + x.spec.bytes())) {
    return absl::InvalidArgumentError("the output must be the input itself or lie apart from it");
  }
  return absl::OkStatus();
}

absl::Status CheckInputFits(const ConstTensorView& x, const KeyFacts& key) {
  if (key.is_table) return absl::InvalidArgumentError("the key is a table, so use PushRows");
  if (x.spec == key.spec) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the key is ", key.spec.ToString(), ", but the tensor is ", x.spec.ToString()));
}

// A list that is empty stands for no tensors.
absl::StatusOr<std::vector<Transfer>> PlanTransfers(Places& places, std::string_view call,
                                                    KeyCalls::Keys keys, KeyCalls::Inputs xs,
                                                    KeyCalls::Outputs outs, bool reads = true) {
  std::vector<Transfer> transfers;
  transfers.reserve(keys.size());
  for (size_t i = 0; i < keys.size(); ++i) {
    absl::StatusOr<Transfer> transfer = Transfer::Direct(
        places, xs.empty() ? outs[i].spec : xs[i].spec, reads && !xs.empty() ? &xs[i] : nullptr,
        outs.empty() ? nullptr : &outs[i]);
    if (!transfer.ok()) return WithContext(Describe(call, keys[i].name), transfer.status());
    transfers.push_back(*std::move(transfer));
  }
  return transfers;
}

UpdateRule RuleOf(const InitOptions& options, size_t keys) {
  UpdateRule rule{options.reduce,    options.optimizer,   options.mode,
                  options.staleness, options.compression, options.group};
  if (rule.group && rule.group->size == 0) rule.group->size = static_cast<int64_t>(keys);
  return rule;
}

v1::Request PullRequest(const std::string& key, const CallOptions& options) {
  v1::Request request = NewRequest(options.timeout);
  request.mutable_pull()->set_key(key);
  return request;
}

}  // namespace

void SetPush(const Key& key, const PushOptions& options, v1::Push& push) {
  push.set_key(key.name);
  push.set_weight(options.weight);
  push.set_priority(options.priority);
  push.set_retry_id(options.retry_id);
}

absl::Status KeyCalls::Init(Keys keys, Inputs values, const InitOptions& options, Done<> done) {
  const UpdateRule rule = RuleOf(options, keys.size());
  GRADKV_RETURN_IF_ERROR(CheckCall("init", keys, values.size(), options.timeout, [&](size_t i) {
    GRADKV_RETURN_IF_ERROR(CheckTensor(values[i].spec, values[i].data));
    if (rule.group) GRADKV_RETURN_IF_ERROR(CheckUtf8("the group's name", rule.group->name));
    return rule.Validate(values[i].spec.dtype);
  }));
  GRADKV_ASSIGN_OR_RETURN(auto transfers, PlanTransfers(places_, "init", keys, values, {}));
  const std::vector<TurnPtr> turns = space_.lanes().Enter(keys);
  const Done<> one_done = AfterAll(keys.size(), std::move(done));
  for (size_t i = 0; i < keys.size(); ++i) {
    Round round{
        "init", turns[i], NewRequest(options.timeout), std::move(transfers[i]),
        KeyFacts{values[i].spec, rule.mode, /*is_table=*/false, rule.staleness.has_value()}};
    round.request.mutable_init()->set_key(keys[i].name);
    *round.request.mutable_init()->mutable_rule() = ToProto(rule);
    space_.Send(std::move(round), one_done);
  }
  return absl::OkStatus();
}

absl::Status KeyCalls::Push(Keys keys, Inputs xs, std::optional<Outputs> outs,
                            const PushOptions& options, Done<> done) {
  const std::string_view call = outs ? "push_pull" : "push";
  const bool reads = options.weight != 0;
  GRADKV_RETURN_IF_ERROR(CheckCall(call, keys, xs.size(), options.timeout, [&](size_t i) {
    return reads ? CheckTensor(xs[i].spec, xs[i].data) : xs[i].spec.Validate();
  }));
  if (outs) {
    GRADKV_RETURN_IF_ERROR(CheckCall(call, keys, outs->size(), options.timeout,
                                     [&](size_t i) { return CheckOutputFits(xs[i], (*outs)[i]); }));
  }
  GRADKV_ASSIGN_OR_RETURN(auto transfers,
                          PlanTransfers(places_, call, keys, xs, outs.value_or(Outputs()), reads));
  const auto fits = [&](size_t i, const KeyFacts& key) { return CheckInputFits(xs[i], key); };
  GRADKV_ASSIGN_OR_RETURN(const std::vector<TurnPtr> turns, space_.Enter(call, keys, fits));
  const Done<> one_done = AfterAll(keys.size(), std::move(done));
  for (size_t i = 0; i < keys.size(); ++i) {
    Round round{call, turns[i], NewRequest(options.timeout), std::move(transfers[i])};
    SetPush(keys[i], options,
            outs ? *round.request.mutable_push_pull() : *round.request.mutable_push());
    space_.Send(std::move(round), one_done);
  }
  return absl::OkStatus();
}

absl::Status KeyCalls::Pull(Keys keys, Outputs outs, const CallOptions& options, Done<> done) {
  GRADKV_RETURN_IF_ERROR(CheckCall("pull", keys, outs.size(), options.timeout, [&](size_t i) {
    return CheckTensor(outs[i].spec, outs[i].data);
  }));
  GRADKV_ASSIGN_OR_RETURN(auto transfers, PlanTransfers(places_, "pull", keys, {}, outs));
  const Done<> one_done = AfterAll(keys.size(), std::move(done));
  for (size_t i = 0; i < keys.size(); ++i) {
    space_.SendRead("pull", keys[i].name, PullRequest(keys[i].name, options),
                    std::move(transfers[i]), one_done);
  }
  return absl::OkStatus();
}

absl::Status KeyCalls::Pull(const Key& key, const CallOptions& options, Done<Tensor> done) {
  GRADKV_RETURN_IF_ERROR(CheckCall("pull", {&key, 1}, 1, options.timeout, NothingToCheck));
  space_.SendRead("pull", key.name, PullRequest(key.name, options),
                  [done = std::move(done)](const auto& answer) { done(TakeTensor(answer)); });
  return absl::OkStatus();
}

absl::Status KeyCalls::Delete(Keys keys, const CallOptions& options, Done<> done) {
  GRADKV_RETURN_IF_ERROR(CheckCall("delete", keys, keys.size(), options.timeout, NothingToCheck));
  const auto fits = [](size_t, const KeyFacts&) { return absl::OkStatus(); };
  GRADKV_ASSIGN_OR_RETURN(const std::vector<TurnPtr> turns,
                          space_.Enter("delete", keys, fits, /*deletes=*/true));
  const Done<> one_done = AfterAll(keys.size(), std::move(done));
  for (const TurnPtr& turn : turns) {
    Round round{"delete", turn, NewRequest(options.timeout)};
    round.request.mutable_delete_key()->set_key(turn->name);
    space_.Send(std::move(round), one_done);
  }
  return absl::OkStatus();
}

// It takes no turn: a push in flight may be waiting for this thread's push of another key.
absl::Status KeyCalls::SetOptimizer(Keys keys, const Optimizer& optimizer, Done<> done) {
  constexpr std::string_view kCall = "set_optimizer";
  GRADKV_RETURN_IF_ERROR(CheckKeys(kCall, keys));
  GRADKV_RETURN_IF_ERROR(space_.Check(kCall, keys, [&](size_t, const KeyFacts& key) {
    return optimizer.Validate(key.spec.dtype);
  }));
  const Done<> one_done = AfterAll(keys.size(), std::move(done));
  for (const Key& key : keys) {
    v1::Request request;
    request.mutable_set_optimizer()->set_key(key.name);
    *request.mutable_set_optimizer()->mutable_optimizer() = ToProto(optimizer);
    session_.Send(std::move(request), Describe(kCall, key.name),
                  {.asynchronous = space_.lanes().Read(key.name).asynchronous()},
                  [one_done](const auto& answer) { one_done(answer.status()); });
  }
  return absl::OkStatus();
}

absl::Status KeyCalls::Snapshot(Keys keys, const SnapshotOptions& options, Done<KeySnapshot> done) {
  GRADKV_RETURN_IF_ERROR(CheckKeys("snapshot", keys));
  GRADKV_RETURN_IF_ERROR(WithContext("snapshot", CheckTimeout(options.timeout)));
  v1::Request request = NewRequest(options.timeout);
  v1::Snapshot& call = *request.mutable_snapshot();
  for (const Key& key : keys) call.add_keys(key.name);
  if (options.newer_than) call.set_newer_than(*options.newer_than);
  session_.Send(std::move(request), "snapshot", {},
                [done = std::move(done)](const auto& answer) { done(TakeSnapshot(answer)); });
  return absl::OkStatus();
}

}  // namespace gradkv::client
