#include "server/cluster/etcd/mirror.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace gradkv {
namespace {

constexpr char kDaemonsFolder[] = "daemons/";
constexpr char kJobsFolder[] = "jobs/";

std::string PercentEncoded(std::string_view name) {
  std::string text;
  for (const char c : name) {
    if (absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_') {
      text += c;
    } else {
      absl::StrAppendFormat(&text, "%%%02X", static_cast<unsigned char>(c));
    }
  }
  return text;
}

void RequireRevision(etcd::TxnRequest& request, const std::string& key, int64_t revision) {
  etcd::Compare& compare = *request.add_compare();
  compare.set_target(etcd::Compare::TARGET_MOD_REVISION);
  compare.set_key(key);
  compare.set_mod_revision(revision);
}

void AddPut(etcd::TxnRequest& request, const std::string& key, std::string value, int64_t lease) {
  etcd::PutRequest& put = *request.add_success()->mutable_put();
  put.set_key(key);
  put.set_value(std::move(value));
  put.set_lease(lease);
}

void AddDelete(etcd::TxnRequest& request, const std::string& key) {
  request.add_success()->mutable_delete_range()->set_key(key);
}

absl::Status Unreadable(std::string_view key) {
  return absl::DataLossError(absl::StrCat("its key ", absl::CHexEscape(key),
                                          " is not one that gradkv wrote; `etcdctl del` it"));
}

}  // namespace

EtcdMirror::EtcdMirror(std::string_view cluster)
    : prefix_(absl::StrCat("/gradkv/", PercentEncoded(cluster), "/")),
      prefix_end_(prefix_.substr(0, prefix_.size() - 1) + static_cast<char>('/' + 1)) {}

std::string EtcdMirror::DaemonKey(uint64_t id) const {
  return absl::StrCat(prefix_, kDaemonsFolder, absl::Hex(id, absl::kZeroPad16));
}

std::string EtcdMirror::JobKey(std::string_view name) const {
  return absl::StrCat(prefix_, kJobsFolder, PercentEncoded(name));
}

etcd::TxnRequest EtcdMirror::Enter(const v1::DaemonInfo& daemon, int64_t lease) const {
  const std::string key = DaemonKey(daemon.id());
  const etcd::KeyValue* entry = FindEntry(daemon.id());
  etcd::TxnRequest request;
  RequireRevision(request, key, entry != nullptr ? entry->mod_revision() : 0);
  AddPut(request, key, daemon.SerializeAsString(), lease);
  return ThenReadAll(std::move(request));
}

etcd::TxnRequest EtcdMirror::Swap(peer::JobRecord record, uint64_t writer, int64_t lease) const {
  const std::string key = JobKey(record.name());
  etcd::TxnRequest request;
  RequireRevision(request, key, static_cast<int64_t>(record.revision()));
  etcd::Compare& fence = *request.add_compare();
  fence.set_target(etcd::Compare::TARGET_LEASE);
  fence.set_key(DaemonKey(writer));
  fence.set_lease(lease);
  record.clear_revision();
  IsEmpty(record) ? AddDelete(request, key) : AddPut(request, key, record.SerializeAsString(), 0);
  return ThenReadAll(std::move(request));
}

etcd::TxnRequest EtcdMirror::Remove(std::span<const uint64_t> daemons) const {
  etcd::TxnRequest request;
  for (const uint64_t id : daemons) AddDelete(request, DaemonKey(id));
  return ThenReadAll(std::move(request));
}

etcd::TxnRequest EtcdMirror::ThenReadAll(etcd::TxnRequest request) const {
  for (etcd::RequestOp* read : {request.add_success(), request.add_failure()}) {
    read->mutable_range()->set_key(prefix_);
    read->mutable_range()->set_range_end(prefix_end_);
  }
  return request;
}

etcd::WatchRequest EtcdMirror::WatchFromHere() const {
  etcd::WatchRequest request;
  request.mutable_create()->set_key(prefix_);
  request.mutable_create()->set_range_end(prefix_end_);
  request.mutable_create()->set_start_revision(revision_ + 1);
  return request;
}

absl::Status EtcdMirror::CheckHistory(const etcd::ResponseHeader& header) {
  if (revision_ == 0) etcd_cluster_ = header.cluster_id();
  if (header.cluster_id() != etcd_cluster_) {
    return absl::DataLossError(
        "it is not the etcd that this daemon used before; check --etcd, and restart the daemon");
  }
  // For good: its revisions will catch up, and mean something else.
  rolled_back_ |= header.revision() < revision_;
  if (!rolled_back_) return absl::OkStatus();
  return absl::DataLossError("it has lost data or was restored from a backup; restart this daemon");
}

void EtcdMirror::Apply(const etcd::TxnResponse& response) {
  if (response.header().revision() <= revision_) return;
  revision_ = response.header().revision();
  keys_.clear();
  for (const etcd::ResponseOp& operation : response.responses()) {
    for (const etcd::KeyValue& kv : operation.range().kvs()) keys_[kv.key()] = kv;
  }
}

void EtcdMirror::Apply(const etcd::WatchResponse& response) {
  const int64_t known = revision_;  // A transaction's response may have overtaken the watch.
  for (const etcd::Event& event : response.events()) {
    if (event.kv().mod_revision() <= known) continue;
    revision_ = event.kv().mod_revision();
    if (event.type() == etcd::Event::TYPE_DELETE) {
      keys_.erase(event.kv().key());
    } else {
      keys_[event.kv().key()] = event.kv();
    }
  }
}

const etcd::KeyValue* EtcdMirror::FindEntry(uint64_t daemon) const {
  const auto found = keys_.find(DaemonKey(daemon));
  return found == keys_.end() ? nullptr : &found->second;
}

absl::StatusOr<peer::ClusterState> EtcdMirror::State() const {
  peer::ClusterState state;
  for (const auto& [key, kv] : keys_) {
    if (key.starts_with(prefix_ + kDaemonsFolder)) {
      v1::DaemonInfo& daemon = *state.add_daemons();
      if (!daemon.ParseFromString(kv.value()) || DaemonKey(daemon.id()) != key) {
        return Unreadable(key);
      }
    } else if (key.starts_with(prefix_ + kJobsFolder)) {
      peer::JobRecord& record = *state.add_jobs();
      if (!record.ParseFromString(kv.value()) || JobKey(record.name()) != key) {
        return Unreadable(key);
      }
      record.set_revision(kv.mod_revision());
    }
  }
  // They are in order of id already.
  std::stable_sort(state.mutable_daemons()->begin(), state.mutable_daemons()->end(),
                   [](const auto& a, const auto& b) { return a.address() < b.address(); });
  return state;
}

}  // namespace gradkv
