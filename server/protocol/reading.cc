#include "server/protocol/reading.h"

#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "server/protocol/pending_calls.h"
#include "server/protocol/wording.h"

namespace gradkv {

absl::StatusOr<std::shared_ptr<StoredKey>> FindKey(const Store& store, const Call& call) {
  const auto found = store.find(call.name);
  if (found == store.end()) return absl::NotFoundError("there is no such key; init it first");
  if (const TensorSpec& spec = found->second->spec(); call.has_tensor && call.tensor != spec) {
    return absl::InvalidArgumentError(absl::StrCat("the key is ", spec.ToString(),
                                                   ", but the tensor is ", call.tensor.ToString()));
  }
  return found->second;
}

v1::Reply Read(const Store& store, const Call& call) {
  v1::Reply reply;
  if (call.verb == Verb::kListKeys) {
    for (const auto& [name, key] : store) {
      v1::KeyInfo& info = *reply.add_keys();
      info.set_key(name);
      *info.mutable_tensor() = ToProto(key->spec());
      *info.mutable_rule() = ToProto(key->rule());
      info.set_round(key->next_round() - 1);
    }
    return reply;
  }
  const absl::StatusOr<std::shared_ptr<StoredKey>> found = FindKey(store, call);
  if (!found.ok()) return Refusal(call, found.status());
  StoredKey& key = **found;
  if (!key.readable()) {
    return Refusal(
        call, absl::DataLossError(absl::StrCat("the job failed during round ", key.next_round(),
                                               ", which left the key half updated")));
  }
  const absl::StatusOr<absl::Cord> value = key.Pin();
  if (!value.ok())
    return Refusal(call, WithContext("older versions are still being read", value.status()));
  reply.set_round(key.next_round() - 1);
  *reply.add_tensors() = ToProto(key.spec());
  reply.set_data(*value);
  return reply;
}

}  // namespace gradkv
