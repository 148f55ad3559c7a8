#include "server/api/translate.h"

#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "server/protocol/view.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

constexpr size_t kMaxNameBytes = 1024;
constexpr double kMaxWeight = 1e18;

absl::Status CheckName(std::string_view name) {
  if (name.empty()) return absl::InvalidArgumentError("the name is empty");
  if (name.size() <= kMaxNameBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the name has ", name.size(), " bytes; the limit is ", kMaxNameBytes));
}

absl::Status SetVerb(Verb verb, std::string_view name, Call& call) {
  call.verb = verb;
  if (name.empty() && verb >= Verb::kBarrier && verb <= Verb::kGather) name = Name(verb);
  GRADKV_RETURN_IF_ERROR(CheckName(name));
  call.name = name;
  return absl::OkStatus();
}

absl::Status SetWeight(const auto& message, Call& call) {
  if (!message.has_weight()) return absl::OkStatus();
  call.weight = message.weight();
  if (call.weight >= 0 && call.weight <= kMaxWeight) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the weight must be from 0 to ", kMaxWeight, ", but is ", call.weight));
}

// All that does not depend on the tensor.
absl::Status TranslateVerb(const v1::Request& request, Call& call) {
  switch (request.call_case()) {
    case v1::Request::kInit:
      return SetVerb(Verb::kInit, request.init().key(), call);
    case v1::Request::kPush:
      GRADKV_RETURN_IF_ERROR(SetVerb(Verb::kPush, request.push().key(), call));
      return SetWeight(request.push(), call);
    case v1::Request::kPushPull:
      GRADKV_RETURN_IF_ERROR(SetVerb(Verb::kPushPull, request.push_pull().key(), call));
      return SetWeight(request.push_pull(), call);
    case v1::Request::kPull:
      return SetVerb(Verb::kPull, request.pull().key(), call);
    case v1::Request::kDeleteKey:
      return SetVerb(Verb::kDelete, request.delete_key().key(), call);
    case v1::Request::kAllReduce:
      GRADKV_RETURN_IF_ERROR(SetVerb(Verb::kAllReduce, request.all_reduce().name(), call));
      return SetWeight(request.all_reduce(), call);
    case v1::Request::kBarrier:
      return SetVerb(Verb::kBarrier, request.barrier().name(), call);
    case v1::Request::kBroadcast:
      call.root = Rank{request.broadcast().root()};
      return SetVerb(Verb::kBroadcast, request.broadcast().name(), call);
    case v1::Request::kGather:
      call.root = Rank{request.gather().root()};
      return SetVerb(Verb::kGather, request.gather().name(), call);
    case v1::Request::kGetBatch:
      call.batch = request.get_batch();
      return SetVerb(Verb::kGetBatch, request.get_batch().name(), call);
    case v1::Request::kSupplyOrder:
      call.order = request.supply_order();
      return SetVerb(Verb::kSupplyOrder, request.supply_order().name(), call);
    case v1::Request::kListKeys:
      call.verb = Verb::kListKeys;
      return absl::OkStatus();
    case v1::Request::kLeave:
      call.verb = Verb::kLeave;
      return absl::OkStatus();
    case v1::Request::kClose:
      call.verb = Verb::kClose;
      return absl::OkStatus();
    default:
      return absl::InvalidArgumentError("this daemon does not know the call");
  }
}

}  // namespace

bool HasInput(const Call& call) {
  if (call.verb == Verb::kBroadcast) return call.rank == call.root;
  if (call.verb == Verb::kSupplyOrder) return true;
  return call.is_round() && call.verb != Verb::kDelete && call.verb != Verb::kBarrier;
}

size_t InputBytes(const Call& call) { return call.tensor.bytes(); }

size_t InputAlignment(const Call& call) { return ElementSize(call.tensor.dtype); }

bool HasStandingRoom(const Call& call) {
  return call.verb != Verb::kBroadcast && call.verb != Verb::kGather;
}

absl::Status TranslateCall(const v1::Request& request, Call& call) {
  GRADKV_RETURN_IF_ERROR(TranslateVerb(request, call));
  if (Number(call.rank) < 0 && call.verb != Verb::kPull && call.verb != Verb::kListKeys &&
      call.verb != Verb::kClose) {
    return absl::FailedPreconditionError("a client with no rank can only list and pull keys");
  }
  GRADKV_ASSIGN_OR_RETURN(call.timeout, TranslateTimeout(request));
  call.has_tensor = HasInput(call) ||
                    (call.verb == Verb::kPull && (request.has_tensor() || request.has_output()));
  if (call.has_tensor) {
    GRADKV_ASSIGN_OR_RETURN(call.tensor, FromProto(request.tensor()));
  }
  if (call.verb == Verb::kInit) {
    GRADKV_ASSIGN_OR_RETURN(call.rule, FromProto(request.init().rule(), call.tensor.dtype));
  } else if (call.verb == Verb::kAllReduce) {
    GRADKV_ASSIGN_OR_RETURN(call.rule.reduce, FromProto(request.all_reduce().reduce()));
  }
  return call.rule.Validate(call.tensor.dtype);
}

absl::StatusOr<std::string> TranslateJobName(std::string_view name) {
  if (name.empty()) return "default";
  GRADKV_RETURN_IF_ERROR(CheckName(name));
  return std::string(name);
}

absl::StatusOr<peer::Worker> TranslateWorker(const v1::Join& join) {
  if (join.world_size() < 1 || join.world_size() > kMaxWorldSize) {
    return absl::InvalidArgumentError(absl::StrCat("the world size must be from 1 to ",
                                                   kMaxWorldSize, ", but is ", join.world_size()));
  }
  if (join.rank() < 0 || join.rank() >= join.world_size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the rank must be from 0 to ", join.world_size() - 1, ", but is ", join.rank()));
  }
  if (join.local_rank() < 0) return absl::InvalidArgumentError("the local rank is negative");
  peer::Worker worker;
  worker.set_rank(join.rank());
  worker.set_world_size(join.world_size());
  if (join.has_local_rank()) worker.set_local_rank(join.local_rank());
  worker.set_keep(join.keep());
  worker.set_inline_data(join.ticket().empty());
  return worker;
}

absl::StatusOr<absl::Duration> TranslateTimeout(const v1::Request& request) {
  if (request.timeout_seconds() >= 0) return absl::Seconds(request.timeout_seconds());
  return absl::InvalidArgumentError(
      absl::StrCat("the timeout must not be negative, but is ", request.timeout_seconds()));
}

}  // namespace gradkv
