#include "server/protocol/reading.h"

#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "server/protocol/pending_calls.h"
#include "server/protocol/snapshots.h"
#include "server/protocol/wording.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

absl::Status CheckFits(const KeyDefinition& key, const Call& call) {
  const auto misfit = [&key](const auto&... why) {
    return absl::InvalidArgumentError(absl::StrCat("the key is ", key.DescribeShape(), why...));
  };
  switch (call.verb) {
    case Verb::kDelete:
    case Verb::kSetOptimizer:
      return absl::OkStatus();
    case Verb::kInit:
      if (key.SameShape(call.definition())) return absl::OkStatus();
      return misfit(", but the tensor is ", call.definition().DescribeShape());
    case Verb::kPushRows:
    case Verb::kPullRows:
    case Verb::kDeleteRows:
    case Verb::kExportRows:
      if (!key.table) return misfit(", not a table");
      if (call.verb != Verb::kPushRows ||
          key.tensor == TensorSpec{call.tensor.dtype, {call.tensor.shape.back()}}) {
        return absl::OkStatus();
      }
      return misfit(", but the rows are ", call.tensor.ToString());
    default:
      if (key.table) return misfit("; use push_rows and pull_rows");
      if (!call.has_tensor || call.tensor == key.tensor) return absl::OkStatus();
      return misfit(", but the tensor is ", call.tensor.ToString());
  }
}

absl::StatusOr<v1::Reply> Pull(const Store& store, const Call& call) {
  GRADKV_ASSIGN_OR_RETURN(const std::shared_ptr<StoredKey> key, FindKey(store, call));
  GRADKV_ASSIGN_OR_RETURN(const absl::Cord value, PinValue(*key));
  v1::Reply reply;
  reply.set_round(key->version());
  *reply.add_tensors() = ToProto(key->spec());
  reply.set_data(value);
  return reply;
}

}  // namespace

absl::StatusOr<std::shared_ptr<StoredKey>> FindKey(const Store& store, const Call& call) {
  const auto found = store.find(call.name);
  if (found == store.end()) return absl::NotFoundError("there is no such key; init it first");
  GRADKV_RETURN_IF_ERROR(CheckFits(found->second->definition(), call));
  return found->second;
}

bool IsLocalRead(const Store& store, const Call& call) {
  if (call.verb == Verb::kListKeys || call.verb == Verb::kSnapshot) return true;
  if (call.space() != peer::Header::SPACE_KEY || call.verb == Verb::kInit) return false;
  const absl::StatusOr<std::shared_ptr<StoredKey>> key = FindKey(store, call);
  return !key.ok() || (call.verb == Verb::kPull && (*key)->value() != nullptr);
}

v1::Reply Read(const Store& store, const Call& call) {
  if (call.verb == Verb::kListKeys) {
    v1::Reply list;
    *list.mutable_keys() = ListKeys(store, store.size());
    return list;
  }
  absl::StatusOr<v1::Reply> reply =
      call.verb == Verb::kSnapshot ? FinalSnapshot(store, call) : Pull(store, call);
  return reply.ok() ? *std::move(reply) : Refusal(call, reply.status());
}

google::protobuf::RepeatedPtrField<v1::KeyInfo> ListKeys(const Store& store, size_t most) {
  google::protobuf::RepeatedPtrField<v1::KeyInfo> list;
  for (const auto& [name, key] : store) {
    if (most-- == 0) break;
    v1::KeyInfo& info = *list.Add();
    KeyDefinition definition = key->definition();
    definition.rule.optimizer = key->optimizer();
    definition.WriteTo(info);
    info.set_key(name);
    info.set_round(key->next_round() - 1);
  }
  return list;
}

absl::StatusOr<absl::Cord> PinValue(const StoredKey& key) {
  if (!key.value()->readable()) {
    return absl::DataLossError(absl::StrCat("the job failed during round ", key.version() + 1,
                                            ", which left the key half updated"));
  }
  absl::StatusOr<absl::Cord> value = key.value()->Pin();
  return value.ok() ? value : WithContext("older versions are still being read", value.status());
}

}  // namespace gradkv
