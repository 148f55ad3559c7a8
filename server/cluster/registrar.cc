#include "server/cluster/registrar.h"

#include <spdlog/spdlog.h>
#include <algorithm>

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "server/cluster/pacing.h"
#include "server/protocol/elastic/succession.h"
#include "server/protocol/wording.h"

namespace gradkv {
namespace {

// A job whose last worker has just closed takes a moment to end on all its daemons.
constexpr absl::Duration kDropPatience = absl::Seconds(3);
constexpr absl::Duration kDropPatiencePerDaemon = absl::Milliseconds(40);  // They write in turn.

}  // namespace

Registrar::Registrar(EventLoop& loop, Membership& membership, v1::DaemonInfo self,
                     size_t chunk_bytes, Observer observer)
    : loop_(loop),
      membership_(membership),
      self_(std::move(self)),
      chunk_bytes_(chunk_bytes),
      observer_(std::move(observer)) {
  membership_.Join(self_,
                   [this](absl::StatusOr<peer::ClusterState> state) { OnState(std::move(state)); });
}

void Registrar::Enlist(const std::string& job, peer::Worker worker, absl::Duration timeout,
                       Done refused) {
  const uint64_t session = worker.session();
  entries_[job].waiters[session] = {std::move(worker), std::move(refused)};
  ReconcileSoon(job);
  loop_.After(timeout, [this, job, session, timeout] {
    Refuse(job, session,
           absl::DeadlineExceededError(
               absl::StrCat("it has not started in ", InSeconds(timeout), ": ", WhyWaiting(job))));
  });
}

void Registrar::Withdraw(const std::string& job, uint64_t session) {
  entries_[job].waiters.erase(session);
  ReconcileSoon(job);
}

void Registrar::Refuse(const std::string& job, uint64_t session, const absl::Status& why) {
  const auto entry = entries_.find(job);
  if (entry == entries_.end()) return;
  if (const auto waiter = entry->second.waiters.extract(session); !waiter.empty()) {
    ReconcileSoon(job);
    std::move(waiter.mapped().refused)(why);
  }
}

void Registrar::SetHolding(const std::string& job, std::vector<peer::JobRecord::Holder> holding) {
  entries_[job].holding = std::move(holding);
  ReconcileSoon(job);
}

void Registrar::Drop(const std::string& job, Done done) {
  entries_[job].drops[++last_drop_] = {std::move(done)};
  ReconcileSoon(job);
  loop_.After(kDropPatience + kDropPatiencePerDaemon * daemons_.size(),
              [this, job, serial = last_drop_] { GiveUpDrop(job, serial); });
}

void Registrar::GiveUpDrop(const std::string& job, uint64_t serial) {
  const auto entry = entries_.find(job);
  if (entry == entries_.end()) return;
  const auto drop = entry->second.drops.extract(serial);
  if (drop.empty()) return;
  absl::Status why = reachable_;
  why.Update(IsRunning(RecordOf(job)) || RecordOf(job).has_elastic()
                 ? absl::FailedPreconditionError("it still has workers; stop them first")
                 : absl::UnavailableError("a daemon that holds it has not answered"));
  ReconcileSoon(job);
  std::move(drop.mapped().done)(why);
}

void Registrar::FinishDrops(Entry& entry, const peer::JobRecord& record) {
  if (!record.holders().empty() || record.has_elastic()) {
    for (auto& [serial, drop] : entry.drops) drop.found = true;
    return;
  }
  for (auto& [serial, drop] : std::exchange(entry.drops, {})) {
    std::move(drop.done)(drop.found ? absl::OkStatus()
                                    : absl::NotFoundError("no daemon keeps such a job"));
  }
}

void Registrar::Stop(const absl::Status& why) {
  membership_.Leave();
  reachable_ = why;
  for (auto& [job, entry] : std::exchange(entries_, {})) {
    for (auto& [session, waiter] : entry.waiters) std::move(waiter.refused)(why);
    for (auto& [serial, drop] : entry.drops) std::move(drop.done)(why);
  }
}

void Registrar::OnState(absl::StatusOr<peer::ClusterState> state) {
  if (state.status().message() != reachable_.message()) {
    spdlog::info("{}", state.ok() ? "in touch with " + keeper_ : state.status().message());
  }
  reachable_ = state.status();
  daemons_.clear();
  records_.clear();
  if (!state.ok()) return observer_.on_change();
  daemons_.assign(state->daemons().begin(), state->daemons().end());
  for (peer::JobRecord& record : *state->mutable_jobs()) {
    observer_.on_record(record);
    ReconcileSoon(record.name());
    const std::string name = record.name();
    records_[name] = std::move(record);
  }
  observer_.on_change();
  for (const auto& [job, entry] : entries_) ReconcileSoon(job);
}

void Registrar::ReconcileSoon(const std::string& job) {
  if (busy_.emplace(job, 0).second) loop_.Run([this, job] { Write(job, Amended(job)); });
}

std::optional<peer::JobRecord> Registrar::Amended(const std::string& job) {
  if (!reachable_.ok()) return std::nullopt;
  const peer::JobRecord record = RecordOf(job);
  Entry& entry = entries_[job];
  if (entry.holding.empty() || !record.holders().empty()) FinishDrops(entry, record);
  const Standing standing{.daemon = self_.id(),
                          .waiting = entry.Waiting(),
                          .holding = entry.holding,
                          .drop = !entry.drops.empty(),
                          .chunk_bytes = chunk_bytes_};

  peer::JobRecord elastic = observer_.amend_elastic(record);
  if (standing.drop) DropIfUnused(elastic, ById(daemons_));
  Amendment amendment = Amend(elastic, daemons_, standing, absl::Now());
  for (const auto& [session, why] : amendment.refused) Refuse(job, session, why);
  if (entry.waiters.empty() && entry.holding.empty() && entry.drops.empty()) entries_.erase(job);
  if (amendment.record.SerializeAsString() == record.SerializeAsString()) return std::nullopt;
  return std::move(amendment.record);
}

void Registrar::Write(const std::string& job, std::optional<peer::JobRecord> wanted) {
  if (!wanted) {
    busy_.erase(job);
  } else {
    membership_.CompareAndSwap(*std::move(wanted), [this, job] { OnSwapped(job); });
  }
}

void Registrar::OnSwapped(const std::string& job) {
  const absl::Duration longest = LongestPauseAfter(++busy_.at(job), daemons_.size());
  std::optional<peer::JobRecord> wanted = Amended(job);
  if (!wanted || longest == absl::ZeroDuration()) return Write(job, std::move(wanted));
  loop_.After(longest * absl::Uniform(random_, 0.0, 1.0),
              [this, job] { Write(job, Amended(job)); });
}

peer::JobRecord Registrar::RecordOf(const std::string& job) const {
  if (const auto found = records_.find(job); found != records_.end()) return found->second;
  peer::JobRecord absent;
  absent.set_name(job);
  return absent;
}

std::optional<v1::DaemonInfo> Registrar::FindHolder(const std::string& job) const {
  const peer::JobRecord record = RecordOf(job);
  std::optional<v1::DaemonInfo> found;
  uint64_t latest = 0;
  for (const peer::JobRecord::Holder& holder : record.holders()) {
    if (IsObsolete(record, holder.incarnation())) continue;
    if (holder.daemon() == self_.id()) return std::nullopt;  // So no call goes round in a circle.
    const auto live = std::ranges::find(daemons_, holder.daemon(), &v1::DaemonInfo::id);
    if (live == daemons_.end() || holder.incarnation() <= latest) continue;
    latest = holder.incarnation();
    found = *live;
  }
  if (IsMember(record.elastic(), self_.id())) return std::nullopt;
  for (const v1::DaemonInfo& daemon : daemons_) {
    if (IsMember(record.elastic(), daemon.id())) return daemon;
  }
  return found;
}

void Registrar::Describe(v1::StatusReply& reply) const {
  reply.set_coordinator_error(reachable_.message());
  reply.mutable_daemons()->Assign(daemons_.begin(), daemons_.end());
  const auto describe = [&](const std::string& name, const auto& waiting) {
    if (waiting.empty()) return;
    v1::JobStatus& job = *reply.add_jobs();
    job.set_name(name);
    job.set_state(v1::JobStatus::STATE_FORMING);
    job.set_detail(WhyWaiting(name));
    for (const peer::Worker& worker : waiting) {
      job.set_world_size(worker.world_size());
      if (worker.daemon() == self_.id()) job.add_local_ranks(worker.rank());
    }
  };
  for (const auto& [name, record] : records_) describe(name, record.waiting());
  if (reachable_.ok()) return;
  for (const auto& [name, entry] : entries_) describe(name, entry.Waiting());
}

std::string Registrar::WhyWaiting(const std::string& job) const {
  return reachable_.ok() ? DescribeWait(RecordOf(job)) : std::string(reachable_.message());
}

std::vector<peer::Worker> Registrar::Entry::Waiting() const {
  std::vector<peer::Worker> workers;
  workers.reserve(waiters.size());
  for (const auto& [session, waiter] : waiters) workers.push_back(waiter.worker);
  return workers;
}

}  // namespace gradkv
