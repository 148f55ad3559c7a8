#include "tests/server/elastic/record_store.h"

#include <algorithm>
#include <utility>

namespace gradkv::sim {
namespace {

peer::JobRecord AbsentRecord() {
  peer::JobRecord record;
  record.set_name(kJob);
  return record;
}

}  // namespace

RecordStore::RecordStore(Agenda& agenda) : agenda_(agenda) { Publish(AbsentRecord()); }

bool RecordStore::CompareAndSwap(peer::JobRecord record) {
  const std::shared_ptr<const State> before = state_;
  if (tamper_) tamper_(before->record, record);
  if (record.revision() != before->record.revision()) return false;
  record.set_revision(before->version + 1);
  Publish(record.has_elastic() ? std::move(record) : AbsentRecord());
  for (const Watcher& watcher : watchers_) watcher(before->record, state_->record);
  return true;
}

void RecordStore::Publish(peer::JobRecord record) {
  State state{state_->version + 1, std::move(record)};
  for (const Client* client : clients_) {
    if (client->listed_) state.daemons.push_back(client->self_);
  }
  state_ = std::make_shared<State>(std::move(state));
  for (Client* client : clients_) {
    client->Notify();
    if (agenda_.OneIn(16)) client->Notify();
  }
}

RecordStore::Client::Client(RecordStore& store, Process& process, v1::DaemonInfo self,
                            Listener listener)
    : store_(store),
      agenda_(store.agenda_),
      process_(process),
      self_(std::move(self)),
      listener_(std::move(listener)) {
  store_.clients_.push_back(this);
  process_.Soon([this] { Reconnect(); });
}

void RecordStore::Client::Swap(peer::JobRecord record) {
  absl::Duration delay = agenda_.Latency();
  if (agenda_.rough() && agenda_.OneIn(24)) {
    process_.Soon([this] { Disconnect(); });
    if (agenda_.OneIn(2)) delay = agenda_.UpTo(kLease / 2);
  }
  agenda_.After(delay, [this, record = std::move(record), swap = ++swaps_sent_]() mutable {
    Arrive(std::move(record), swap);
  });
}

void RecordStore::Client::Arrive(peer::JobRecord record, uint64_t swap) {
  if (cut_off_) {
    return stalled_.push_back(
        [this, record = std::move(record), swap]() mutable { Arrive(std::move(record), swap); });
  }
  swaps_arrived_ = std::max(swaps_arrived_, swap);
  if (!store_.CompareAndSwap(std::move(record))) return Notify();
  if (swap <= swaps_answered_) ++store_.late_swaps_;
}

void RecordStore::Client::Notify() {
  if (!connected_ || !listed_ || process_.dead()) return;
  process_.Soon([this, state = store_.state_, swaps = swaps_arrived_, connection = connection_] {
    if (cut_off_ || connection != connection_ || state->version < version_heard_) return;
    version_heard_ = state->version;
    swaps_answered_ = std::max(swaps_answered_, swaps);
    heard_ = true;
    listener_(state.get());
  });
}

void RecordStore::Client::SetCutOff(bool cut_off) {
  if (std::exchange(cut_off_, cut_off) == cut_off) return;
  process_.After(kLease / 2, [this, cut = ++cuts_] {
    if (cut_off_ && cut == cuts_) Disconnect();
  });
  for (Event& swap : std::exchange(stalled_, {})) agenda_.Soon(std::move(swap));
  Review();
}

void RecordStore::Client::Review() {
  const bool silent = cut_off_ || !process_.running();
  if (std::exchange(silent_, silent) == silent) return;
  ++silences_;
  if (silent) {
    agenda_.After(kLease + agenda_.UpTo(kLease / 4), [this, silence = silences_] {
      if (silence == silences_) Revoke();
    });
  } else {
    connected_ ? Notify() : process_.Soon([this] { Reconnect(); });
  }
}

void RecordStore::Client::Revoke() {
  if (!std::exchange(listed_, false)) return;
  store_.Publish(store_.record());
  process_.Soon([this] { Disconnect(); });
}

void RecordStore::Client::Disconnect() {
  ++connection_;
  connected_ = heard_ = false;
  swaps_answered_ = swaps_sent_;
  process_.After(agenda_.UpTo(kLease / 8), [this] { Reconnect(); });
  listener_(nullptr);
}

void RecordStore::Client::Reconnect() {
  if (cut_off_ || connected_) return;
  connected_ = listed_ = true;
  store_.Publish(store_.record());
}

}  // namespace gradkv::sim
