#include "server/api/translate.h"

#include <algorithm>
#include <climits>
#include <memory>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "server/protocol/view.h"
#include "server/protocol/wording.h"
#include "server/rows/row_list.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

constexpr size_t kMaxNameBytes = 1024;
constexpr double kMaxWeight = 1e18;
constexpr int kMaxRepeats = 8;  // Of a key in a snapshot, whose reply has its bytes each time.

absl::Status CheckName(std::string_view name) {
  if (name.empty()) return absl::InvalidArgumentError("the name is empty");
  if (name.size() <= kMaxNameBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the name has ", name.size(), " bytes; the limit is ", kMaxNameBytes));
}

absl::Status CheckFolder(std::string_view folder) {
  if (folder.size() <= PATH_MAX) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the checkpoint's path is longer than ", PATH_MAX, " bytes"));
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

absl::Status SetPush(Verb verb, const v1::Push& push, Call& call) {
  GRADKV_RETURN_IF_ERROR(SetVerb(verb, push.key(), call));
  call.priority = push.priority();
  call.retry_id = push.retry_id();
  return SetWeight(push, call);
}

absl::Status SetCheckpoint(Verb verb, const std::string& folder, Call& call) {
  call.verb = verb;
  call.name = "checkpoint";
  GRADKV_RETURN_IF_ERROR(CheckFolder(folder));
  call.checkpoint.set_folder(folder);
  return absl::OkStatus();
}

absl::Status SetSnapshot(const v1::Snapshot& snapshot, Call& call) {
  call.verb = Verb::kSnapshot;
  absl::flat_hash_map<std::string_view, int> repeats;
  for (const std::string& key : snapshot.keys()) {
    if (!key.empty()) GRADKV_RETURN_IF_ERROR(CheckName(key));
    if (++repeats[key] <= kMaxRepeats) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(key), " is listed more than ", kMaxRepeats, " times"));
  }
  call.snapshot = snapshot;
  return absl::OkStatus();
}

// All that does not depend on the tensor.
absl::Status TranslateVerb(const v1::Request& request, Call& call) {
  switch (request.call_case()) {
    case v1::Request::kInit:
      return SetVerb(Verb::kInit, request.init().key(), call);
    case v1::Request::kPush:
      return SetPush(Verb::kPush, request.push(), call);
    case v1::Request::kPushPull:
      return SetPush(Verb::kPushPull, request.push_pull(), call);
    case v1::Request::kSetOptimizer:
      return SetVerb(Verb::kSetOptimizer, request.set_optimizer().key(), call);
    case v1::Request::kInitTable:
      call.table.emplace();
      return SetVerb(Verb::kInit, request.init_table().key(), call);
    case v1::Request::kPushRows:
      return SetPush(Verb::kPushRows, request.push_rows(), call);
    case v1::Request::kPullRows:
      return SetVerb(Verb::kPullRows, request.pull_rows().key(), call);
    case v1::Request::kDeleteRows:
      return SetVerb(Verb::kDeleteRows, request.delete_rows().key(), call);
    case v1::Request::kExportRows:
      call.part = request.export_rows().part();
      return SetVerb(Verb::kExportRows, request.export_rows().key(), call);
    case v1::Request::kSnapshot:
      return SetSnapshot(request.snapshot(), call);
    case v1::Request::kSave:
      *call.checkpoint.mutable_positions() = request.save().positions();
      return SetCheckpoint(Verb::kSave, request.save().folder(), call);
    case v1::Request::kLoad:
      return SetCheckpoint(Verb::kLoad, request.load().folder(), call);
    case v1::Request::kPull:
      return SetVerb(Verb::kPull, request.pull().key(), call);
    case v1::Request::kDeleteKey:
      return SetVerb(Verb::kDelete, request.delete_key().key(), call);
    case v1::Request::kAllReduce:
      GRADKV_RETURN_IF_ERROR(SetVerb(Verb::kAllReduce, request.all_reduce().name(), call));
      call.priority = request.all_reduce().priority();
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
    case v1::Request::kNextStep:
      call.next_step = request.next_step();
      return SetVerb(Verb::kNextStep, request.next_step().name(), call);
    case v1::Request::kCommit:
      call.verb = Verb::kCommit;
      call.abandon = request.commit().abandon();
      return absl::OkStatus();
    case v1::Request::kSupplyState:
      call.verb = Verb::kSupplyState;
      return absl::OkStatus();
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

absl::Status TranslateRule(const v1::Request& request, Call& call) {
  const DType dtype = call.tensor.dtype;
  if (request.has_init()) {
    GRADKV_ASSIGN_OR_RETURN(call.rule, FromProto(request.init().rule(), dtype));
  } else if (request.has_init_table()) {
    GRADKV_ASSIGN_OR_RETURN(call.rule, FromProto(request.init_table().rule(), dtype));
    GRADKV_ASSIGN_OR_RETURN(call.table, FromProto(request.init_table().init()));
    return call.definition().ValidateTable();
  } else if (request.has_all_reduce()) {
    GRADKV_ASSIGN_OR_RETURN(call.rule.reduce, FromProto(request.all_reduce().reduce()));
    GRADKV_ASSIGN_OR_RETURN(call.rule.compression,
                            FromProto(request.all_reduce().compression(), dtype));
  } else if (request.has_set_optimizer()) {
    GRADKV_ASSIGN_OR_RETURN(call.optimizer, FromProto(request.set_optimizer().optimizer(), dtype));
    if (!call.optimizer) return absl::InvalidArgumentError("no optimizer is given");
  }
  return call.rule.Validate(dtype);
}

absl::Status CheckRows(const Call& call) {
  const Shape& shape = call.tensor.shape;
  if (call.verb == Verb::kPushRows && (shape.size() != 2 || shape[1] == 0)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the rows must be [count, width], but are ", call.tensor.ToString()));
  }
  if ((call.verb == Verb::kPullRows || call.verb == Verb::kDeleteRows) &&
      (call.tensor.dtype != DType::kInt64 || shape.size() == kMaxDimensions)) {
    return absl::InvalidArgumentError(absl::StrCat("the ids must be int64, with fewer than ",
                                                   kMaxDimensions, " dimensions, but are ",
                                                   call.tensor.ToString()));
  }
  if (static_cast<size_t>(call.part) < kShards) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the part must be from 0 to ", kShards - 1, ", but is ", call.part));
}

// As far as the request shows. The job and the key may still forbid it.
bool ReaderMayCall(const Call& call) {
  if (call.verb == Verb::kInit) return call.rule.mode == Mode::kAsync;
  if (call.space() == peer::Header::SPACE_KEY) return call.verb != Verb::kDelete;
  return call.space() == peer::Header::SPACE_JOB && call.verb != Verb::kLeave;
}

std::shared_ptr<const v1::Request> WithoutBytes(const v1::Request& request) {
  auto bare = std::make_shared<v1::Request>(request);
  bare->clear_input();
  bare->clear_data();
  bare->clear_output();
  bare->clear_after_event();
  return bare;
}

}  // namespace

bool HasInput(const Call& call) {
  switch (call.verb) {
    case Verb::kInit:
      return !call.table;
    case Verb::kBroadcast:
      return call.rank == call.root;
    case Verb::kPullRows:
    case Verb::kSupplyOrder:
    case Verb::kSupplyState:
      return true;
    case Verb::kDelete:
    case Verb::kBarrier:
      return false;
    default:
      return call.is_round() && !call.is_checkpoint();
  }
}

size_t InputBytes(const Call& call) {
  const size_t ids = call.verb == Verb::kPushRows ? call.tensor.shape.front() : 0;
  return ids * sizeof(int64_t) + call.tensor.bytes();
}

size_t InputAlignment(const Call& call) {
  return call.verb == Verb::kPushRows ? sizeof(int64_t) : ElementSize(call.tensor.dtype);
}

bool HasStandingRoom(const Call& call) {
  return !call.by_reader() && (call.verb <= Verb::kPushPull || call.verb == Verb::kAllReduce ||
                               call.verb == Verb::kSupplyOrder);
}

absl::Status TranslateCall(const v1::Request& request, Call& call) {
  GRADKV_RETURN_IF_ERROR(TranslateVerb(request, call));
  GRADKV_ASSIGN_OR_RETURN(call.timeout, TranslateTimeout(request));
  call.has_tensor = HasInput(call) || call.table ||
                    (call.verb == Verb::kPull && (request.has_tensor() || request.has_output()));
  if (call.has_tensor) {
    GRADKV_ASSIGN_OR_RETURN(call.tensor, FromProto(request.tensor()));
  }
  GRADKV_RETURN_IF_ERROR(TranslateRule(request, call));
  GRADKV_RETURN_IF_ERROR(CheckRows(call));
  if (!call.by_reader()) return absl::OkStatus();
  call.request = WithoutBytes(request);
  return ReaderMayCall(call) ? absl::OkStatus() : OnlyAsynchronous();
}

absl::StatusOr<std::string> TranslateJobName(std::string_view name) {
  if (name.empty()) return "default";
  GRADKV_RETURN_IF_ERROR(CheckName(name));
  return std::string(name);
}

absl::StatusOr<v1::Elastic> TranslateElastic(const v1::Join& join) {
  v1::Elastic elastic = join.elastic();
  if (join.job().empty()) {
    return absl::InvalidArgumentError("an elastic job must be named; give job, or GRADKV_JOB");
  }
  if (join.keep()) {
    return absl::InvalidArgumentError("an elastic job cannot be kept; give it a checkpoint");
  }
  if (elastic.min_workers() < 0 || elastic.min_workers() > kMaxWorldSize) {
    return absl::InvalidArgumentError(absl::StrCat("min_workers must be from 1 to ", kMaxWorldSize,
                                                   ", but is ", elastic.min_workers()));
  }
  if (elastic.every() < 0 || (elastic.every() > 0 && elastic.checkpoint().empty())) {
    return absl::InvalidArgumentError("`every` must be above 0, and needs `checkpoint`");
  }
  GRADKV_RETURN_IF_ERROR(CheckFolder(elastic.checkpoint()));
  elastic.set_min_workers(std::max(1, elastic.min_workers()));
  elastic.DiscardUnknownFields();
  return elastic;
}

absl::StatusOr<peer::Worker> TranslateWorker(const v1::Join& join) {
  if (join.local_rank() < 0) return absl::InvalidArgumentError("the local rank is negative");
  peer::Worker worker;
  if (join.has_local_rank()) worker.set_local_rank(join.local_rank());
  worker.set_inline_data(join.ticket().empty());
  if (join.has_elastic()) return worker;
  if (join.world_size() < 1 || join.world_size() > kMaxWorldSize) {
    return absl::InvalidArgumentError(absl::StrCat("the world size must be from 1 to ",
                                                   kMaxWorldSize, ", but is ", join.world_size()));
  }
  if (join.rank() < 0 || join.rank() >= join.world_size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the rank must be from 0 to ", join.world_size() - 1, ", but is ", join.rank()));
  }
  worker.set_rank(join.rank());
  worker.set_world_size(join.world_size());
  worker.set_keep(join.keep());
  return worker;
}

absl::StatusOr<absl::Duration> TranslateTimeout(const v1::Request& request) {
  if (request.timeout_seconds() >= 0) return absl::Seconds(request.timeout_seconds());
  return absl::InvalidArgumentError(
      absl::StrCat("the timeout must not be negative, but is ", request.timeout_seconds()));
}

}  // namespace gradkv
