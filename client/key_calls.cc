#include "client/key_calls.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "client/arguments.h"
#include "client/transfer.h"
#include "proto/convert.h"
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
    if (!status.ok()) return Prefix(Describe(call, keys[i].name), status);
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

absl::StatusOr<std::vector<KeyInfo>> ReadKeyInfos(const absl::StatusOr<Answer>& answer) {
  GRADKV_RETURN_IF_ERROR(answer.status());
  std::vector<KeyInfo> infos;
  for (const v1::KeyInfo& wire : answer->reply.keys()) {
    KeyInfo& info = infos.emplace_back(KeyInfo{.key = wire.key(), .round = wire.round()});
    GRADKV_ASSIGN_OR_RETURN(info.tensor, FromProto(wire.tensor()));
    GRADKV_ASSIGN_OR_RETURN(info.rule, FromProto(wire.rule(), info.tensor.dtype));
  }
  return infos;
}

v1::Request PullRequest(const std::string& key, const CallOptions& options) {
  v1::Request request = NewRequest(options.timeout);
  request.mutable_pull()->set_key(key);
  return request;
}

}  // namespace

absl::Status KeyCalls::Init(Keys keys, Inputs values, const InitOptions& options, Done<> done) {
  const UpdateRule rule{options.reduce, options.optimizer};
  GRADKV_RETURN_IF_ERROR(CheckCall("init", keys, values.size(), options.timeout, [&](size_t i) {
    GRADKV_RETURN_IF_ERROR(CheckTensor(values[i].spec, values[i].data));
    return rule.Validate(values[i].spec.dtype);
  }));
  const std::vector<TurnPtr> turns = lanes_.Enter(keys);
  const Done<> one_done = AfterAll(keys.size(), std::move(done));
  for (size_t i = 0; i < keys.size(); ++i) {
    Round round{"init", turns[i], NewRequest(options.timeout),
                Transfer(memory_, values[i].spec, values[i].data, nullptr)};
    round.request.mutable_init()->set_key(keys[i].name);
    *round.request.mutable_init()->mutable_rule() = ToProto(rule);
    Send(std::move(round), one_done);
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
  GRADKV_ASSIGN_OR_RETURN(const std::vector<TurnPtr> turns,
                          EnterExisting(call, keys, xs, /*deletes=*/false));
  const Done<> one_done = AfterAll(keys.size(), std::move(done));
  for (size_t i = 0; i < keys.size(); ++i) {
    Round round{call, turns[i], NewRequest(options.timeout),
                Transfer(memory_, xs[i].spec, reads ? xs[i].data : nullptr,
                         outs ? (*outs)[i].data : nullptr)};
    v1::Push& push = outs ? *round.request.mutable_push_pull() : *round.request.mutable_push();
    push.set_key(keys[i].name);
    push.set_weight(options.weight);
    Send(std::move(round), one_done);
  }
  return absl::OkStatus();
}

absl::Status KeyCalls::Delete(Keys keys, const CallOptions& options, Done<> done) {
  GRADKV_RETURN_IF_ERROR(CheckCall("delete", keys, keys.size(), options.timeout, NothingToCheck));
  GRADKV_ASSIGN_OR_RETURN(const std::vector<TurnPtr> turns,
                          EnterExisting("delete", keys, {}, /*deletes=*/true));
  const Done<> one_done = AfterAll(keys.size(), std::move(done));
  for (const TurnPtr& turn : turns) {
    Round round{"delete", turn, NewRequest(options.timeout)};
    round.request.mutable_delete_key()->set_key(turn->name);
    Send(std::move(round), one_done);
  }
  return absl::OkStatus();
}

void KeyCalls::Send(Round round, const Done<>& done) {
  SendRound(session_, memory_, lanes_, std::move(round),
            [done](const absl::StatusOr<Answer>& answer) { done(answer.status()); });
}

absl::StatusOr<std::vector<TurnPtr>> KeyCalls::EnterExisting(std::string_view call, Keys keys,
                                                             Inputs xs, bool deletes) {
  std::vector<TurnPtr> turns = lanes_.Enter(keys, deletes);
  absl::Status status = CheckAgainstKnown(call, keys, xs);
  // Another rank may have made the key. Once known it stays, as its delete needs this worker too.
  if (absl::IsNotFound(status)) {
    const auto list = [this](Done<std::vector<KeyInfo>> done) { return List(std::move(done)); };
    const absl::Status listed = Launch<std::vector<KeyInfo>>(nullptr, list).Wait().status();
    status = listed.ok() ? CheckAgainstKnown(call, keys, xs)
                         : Prefix(Describe(call, keys.front().name), listed);
  }
  if (status.ok()) return turns;
  for (const TurnPtr& turn : turns) lanes_.Exit(*turn);
  return status;
}

absl::Status KeyCalls::CheckAgainstKnown(std::string_view call, Keys keys, Inputs xs) const {
  for (size_t i = 0; i < keys.size(); ++i) {
    const std::optional<TensorSpec> spec = lanes_.Read(keys[i].name).spec;
    if (!spec) {
      return absl::NotFoundError(
          absl::StrCat(Describe(call, keys[i].name), ": no such key; init it first"));
    }
    if (!xs.empty() && xs[i].spec != *spec) {
      return absl::InvalidArgumentError(absl::StrCat(Describe(call, keys[i].name), ": the key is ",
                                                     spec->ToString(), ", but the tensor is ",
                                                     xs[i].spec.ToString()));
    }
  }
  return absl::OkStatus();
}

absl::Status KeyCalls::Pull(Keys keys, Outputs outs, const CallOptions& options, Done<> done) {
  GRADKV_RETURN_IF_ERROR(CheckCall("pull", keys, outs.size(), options.timeout, [&](size_t i) {
    return CheckTensor(outs[i].spec, outs[i].data);
  }));
  const Done<> one_done = AfterAll(keys.size(), std::move(done));
  for (size_t i = 0; i < keys.size(); ++i) SendPull(keys[i].name, outs[i], options, one_done);
  return absl::OkStatus();
}

// A pull that cannot borrow the key's slot gets its result in a segment that the daemon makes.
void KeyCalls::SendPull(const std::string& key, const TensorView& out, const CallOptions& options,
                        const Done<>& done) {
  Transfer transfer(memory_, out.spec, nullptr, out.data);
  Lanes::PullTicket ticket = lanes_.BeginPull(key, transfer.copies() ? transfer.bytes() : 0);
  v1::Request request = PullRequest(key, options);
  transfer.Load(ticket.slot.get(), request);
  const std::string what = Describe("pull", key, ticket.round);
  session_.Send(std::move(request), what,
                [this, key, what, done, transfer = std::move(transfer),
                 slot = std::move(ticket.slot)](const absl::StatusOr<Answer>& answer) {
                  const absl::Status status =
                      answer.ok() ? Prefix(what, transfer.Unload(slot.get(), *answer))
                                  : answer.status();
                  if (slot != nullptr) lanes_.ReturnSlot(key);
                  done(status);
                });
}

absl::Status KeyCalls::Pull(const Key& key, const CallOptions& options, Done<Tensor> done) {
  GRADKV_RETURN_IF_ERROR(CheckCall("pull", {&key, 1}, 1, options.timeout, NothingToCheck));
  session_.Send(PullRequest(key.name, options),
                Describe("pull", key.name, lanes_.BeginPull(key.name, 0).round),
                [done = std::move(done)](const absl::StatusOr<Answer>& answer) {
                  done(answer.ok() ? TakeTensor(*answer) : answer.status());
                });
  return absl::OkStatus();
}

absl::Status KeyCalls::List(Done<std::vector<KeyInfo>> done) {
  v1::Request request;
  request.mutable_list_keys();
  // The lanes learn on the stream's thread, and so in order with the answers to deletes.
  session_.Send(std::move(request), "keys",
                [this, done = std::move(done)](const absl::StatusOr<Answer>& answer) {
                  absl::StatusOr<std::vector<KeyInfo>> infos = ReadKeyInfos(answer);
                  if (infos.ok()) {
                    for (const KeyInfo& key : *infos) lanes_.Learn(key.key, key.tensor, key.round);
                  }
                  done(std::move(infos));
                });
  return absl::OkStatus();
}

}  // namespace gradkv::client
