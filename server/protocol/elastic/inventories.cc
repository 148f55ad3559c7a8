#include "server/protocol/elastic/inventories.h"

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/protocol/hub.h"

namespace gradkv {
namespace {

constexpr int kKeysInMessage = 1000;

std::vector<peer::Message> CutIntoMessages(const Context& context, peer::Handover inventory) {
  google::protobuf::RepeatedPtrField<peer::Handover::Key> keys;
  keys.Swap(inventory.mutable_keys());
  const uint64_t count = keys.size() / kKeysInMessage + 1;
  std::vector<peer::Message> messages;
  messages.reserve(count);
  for (uint64_t part = 0; part < count; ++part) {
    messages.push_back(context.NewMessage({.generation = count, .round = part}));
  }
  *messages.back().mutable_handover() = std::move(inventory);
  for (int i = 0; i < keys.size(); ++i) {
    *messages[i / kKeysInMessage].mutable_handover()->add_keys() = std::move(keys[i]);
  }
  return messages;
}

}  // namespace

void Inventories::Announce(const Holdings& holdings) {
  peer::Handover own;
  for (const auto& [name, key] : holdings.store) {
    peer::Handover::Key& listed = *own.add_keys();
    *listed.mutable_record() = key->ToRecord();
    listed.mutable_record()->set_key(name);
    listed.set_generation(key->generation());
    listed.set_confirmed(key->custody().confirmed());
    const std::span<const uint64_t> versions = key->custody().versions();
    listed.mutable_versions()->Assign(versions.begin(), versions.end());
  }
  own.set_worker_state(holdings.worker_state.has_value());
  if (holdings.progress) *own.mutable_progress() = *holdings.progress;
  for (const peer::Message& part : CutIntoMessages(context_, std::move(own))) {
    SendToHubOrAll(context_, part);
  }
}

void Inventories::OnMessage(HostId from, const peer::Message& message) {
  if (complete_) return;
  const size_t hosts = context_.view().hosts().size();
  const peer::Handover& part = message.handover();
  const auto names_a_stranger = [hosts](const peer::Handover::Key& key) {
    return std::ranges::any_of(key.hosts(), [hosts](uint32_t host) { return host >= hosts; });
  };
  if (part.worker_state_host() >= hosts || std::ranges::any_of(part.keys(), names_a_stranger)) {
    return context_.FailOnMalformed(from, "handover");
  }
  Parts& parts = parts_[from];
  if (!parts.emplace(message.header().round(), part).second) return;
  if (parts.size() != message.header().generation()) return;
  if (IsSpoke(context_)) {
    for (const auto& [number, each] : parts) merged_.MergeFrom(each);
  } else if (++whole_ == hosts) {
    Merge();
  } else {
    return;
  }
  complete_ = true;
  parts_.clear();
  if (!IsHub(context_)) return;
  for (const peer::Message& each : CutIntoMessages(context_, merged_)) SendToSpokes(context_, each);
}

void Inventories::Merge() {
  absl::flat_hash_map<std::string, peer::Handover::Key*> distinct;
  std::optional<peer::Progress> progress;
  for (const auto& [host, parts] : parts_) {
    for (const auto& [number, part] : parts) {
      for (const peer::Handover::Key& key : part.keys()) {
        peer::Handover::Key*& same = distinct[key.SerializeAsString()];
        if (same == nullptr) {
          same = merged_.add_keys();
          *same = key;
        }
        same->add_hosts(Number(host));
      }
      if (part.has_progress()) MergeProgress(part.progress(), progress);
      if (part.worker_state() && !merged_.has_worker_state_host()) {
        merged_.set_worker_state_host(Number(host));
      }
    }
  }
  if (progress) *merged_.mutable_progress() = *std::move(progress);
}

void MergeProgress(const peer::Progress& progress, std::optional<peer::Progress>& into) {
  if (!into) into = progress;
  into->set_saved_at(std::max(into->saved_at(), progress.saved_at()));
}

}  // namespace gradkv
