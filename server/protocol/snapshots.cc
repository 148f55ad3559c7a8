#include "server/protocol/snapshots.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "server/protocol/reading.h"
#include "server/protocol/wording.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

absl::Status NoSuchKey(const std::string& name) {
  return absl::NotFoundError(absl::StrCat("there is no key ", Quote(name)));
}

absl::StatusOr<std::vector<std::string>> NamesFor(const Store& store, const v1::Snapshot& request) {
  std::vector<std::string> names(request.keys().begin(), request.keys().end());
  for (const std::string& name : names) {
    const auto found = store.find(name);
    if (found == store.end()) return NoSuchKey(name);
    if (!found->second->definition().replicated()) {
      return absl::InvalidArgumentError(absl::StrCat(
          Quote(name),
          " is a table or asynchronous, and only synchronous dense keys have versions"));
    }
  }
  if (!names.empty()) return names;
  for (const auto& [name, key] : store) {
    if (key->definition().replicated()) names.push_back(name);
  }
  if (names.empty()) return absl::NotFoundError("the job has no synchronous dense key");
  return names;
}

}  // namespace

absl::StatusOr<Snapshot> Snapshot::Begin(const Store& store, const v1::Snapshot& request) {
  GRADKV_ASSIGN_OR_RETURN(const std::vector<std::string> names, NamesFor(store, request));
  Snapshot snapshot;
  if (request.has_newer_than())
    snapshot.round_ = std::min(request.newer_than(), UINT64_MAX - 1) + 1;
  for (const std::string& name : names) {
    const StoredKey& key = *store.at(name);
    snapshot.round_ = std::max(snapshot.round_, key.version() + (key.value()->readable() ? 0 : 1));
    snapshot.missing_.emplace(name, snapshot.values_.size());
    snapshot.values_.emplace_back();
    v1::KeyInfo& info = *snapshot.reply_.add_keys();
    info.set_key(name);
    *info.mutable_tensor() = ToProto(key.spec());
  }
  for (const std::string& name : names) GRADKV_RETURN_IF_ERROR(snapshot.OnRound(store, name));
  return snapshot;
}

absl::Status Snapshot::OnRound(const Store& store, const std::string& name) {
  const auto [first, last] = missing_.equal_range(name);
  if (first == last) return absl::OkStatus();
  const auto found = store.find(name);
  if (found == store.end()) return NoSuchKey(name);
  if (found->second->version() != round_) return absl::OkStatus();
  GRADKV_ASSIGN_OR_RETURN(const absl::Cord value, PinValue(*found->second));
  for (auto place = first; place != last; ++place) values_[place->second] = value;
  missing_.erase(first, last);
  return absl::OkStatus();
}

v1::Reply Snapshot::ToReply() const {
  v1::Reply reply = reply_;
  reply.set_round(round_);
  for (v1::KeyInfo& info : *reply.mutable_keys()) info.set_round(round_);
  absl::Cord data;
  for (const absl::Cord& value : values_) data.Append(value);
  reply.set_data(data);
  return reply;
}

std::string Snapshot::DescribeMissing(const Store& store) const {
  const std::string& name = missing_.begin()->first;
  return absl::StrCat(Quote(name), " is at round ", store.at(name)->version(), ", not ", round_);
}

absl::StatusOr<v1::Reply> FinalSnapshot(const Store& store, const Call& call) {
  GRADKV_ASSIGN_OR_RETURN(const std::vector<std::string> names, NamesFor(store, call.snapshot));
  uint64_t latest = 0;
  for (const std::string& name : names) {
    GRADKV_RETURN_IF_ERROR(WithContext(Quote(name), PinValue(*store.at(name)).status()));
    latest = std::max(latest, store.at(name)->version());
  }
  if (call.snapshot.has_newer_than() && latest <= call.snapshot.newer_than()) {
    return absl::OutOfRangeError(absl::StrCat("the job has ended, at round ", latest));
  }
  GRADKV_ASSIGN_OR_RETURN(const Snapshot snapshot, Snapshot::Begin(store, call.snapshot));
  if (snapshot.complete()) return snapshot.ToReply();
  return absl::FailedPreconditionError(
      absl::StrCat("the job has ended, and ", snapshot.DescribeMissing(store)));
}

void Snapshots::Begin(const CallPtr& call) {
  absl::StatusOr<Snapshot> snapshot = Snapshot::Begin(store_, call->snapshot);
  if (!snapshot.ok()) return context_.calls().Refuse(*call, snapshot.status());
  if (snapshot->complete()) return context_.calls().Answer(*call, snapshot->ToReply());
  waiting_[call->id] = {call, *std::move(snapshot)};
}

void Snapshots::OnRound(const std::string& name) {
  std::erase_if(waiting_, [&](auto& entry) {
    auto& [call, snapshot] = entry.second;
    if (const absl::Status status = snapshot.OnRound(store_, name); !status.ok()) {
      context_.calls().Refuse(*call, status);
      return true;
    }
    if (snapshot.complete()) context_.calls().Answer(*call, snapshot.ToReply());
    return snapshot.complete();
  });
}

void Snapshots::OnLoaded() {
  for (const auto& [id, waiting] : std::exchange(waiting_, {})) Begin(waiting.call);
}

void Snapshots::GiveUp(Call& call) {
  const auto waiting = waiting_.extract(call.id);
  context_.calls().Refuse(call, absl::DeadlineExceededError(absl::StrCat(
                                    "after ", InSeconds(call.timeout), ", ",
                                    waiting.mapped().snapshot.DescribeMissing(store_),
                                    "; a snapshot's keys must all be pushed equally often")));
}

void Snapshots::OnNoMoreRounds() {
  for (const auto& [id, waiting] : std::exchange(waiting_, {})) {
    context_.calls().Answer(*waiting.call, Read(store_, *waiting.call));
  }
}

}  // namespace gradkv
