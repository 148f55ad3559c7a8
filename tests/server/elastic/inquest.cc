#include "tests/server/elastic/inquest.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "proto/convert.h"

namespace gradkv::sim {
namespace {

using Report = peer::Succession::Report;

bool IsEvicted(const peer::Succession& record, uint64_t daemon) {
  return std::ranges::count(record.evicted(), daemon, &peer::Succession::Eviction::daemon) > 0;
}

const peer::View::Host* FindHost(const peer::View& view, uint64_t daemon) {
  for (const peer::View::Host& host : view.hosts()) {
    if (host.daemon().id() == daemon) return &host;
  }
  return nullptr;
}

bool Survives(const peer::Succession& record, uint64_t daemon) {
  return FindHost(record.view(), daemon) != nullptr && !IsEvicted(record, daemon);
}

}  // namespace

Inquest::Inquest(Cluster& cluster, const Model::Options& model, Tally& reached)
    : cluster_(cluster), model_(model), reached_(reached) {
  cluster_.store().Watch([this](const peer::JobRecord& before, const peer::JobRecord& after) {
    OnRecord(before.elastic(), after.elastic());
  });
}

void Inquest::OnStepOpen(const Daemon& daemon) {
  const peer::View& view = daemon.view()->proto();
  peer::View& whole = runs_[view.incarnation()].whole;
  if (view.number() > whole.number()) whole = view;
}

void Inquest::OnCommit(const Daemon& daemon, uint64_t session) {
  Run& run = runs_[daemon.view()->proto().incarnation()];
  const uint64_t committed = daemon.job()->holdings().committed;
  if (committed < run.committed) return;
  if (std::exchange(run.committed, committed) < committed) run.informed.clear();
  run.informed.emplace(daemon.id(), session);
}

bool Inquest::LostData(uint64_t run) const {
  return std::ranges::any_of(runs_, [this, run](const auto& entry) {
    if (run != 0 && entry.first != run) return false;
    return entry.second.over ? entry.second.destroyed : IsAnythingDestroyed(cluster_.succession());
  });
}

void Inquest::OnRecord(const peer::Succession& before, const peer::Succession& after) {
  ++reached_[kRecordChanged];
  if (after.has_view()) runs_.try_emplace(after.view().incarnation(), Run{after.view()});
  if (!before.has_view() || before.has_ending()) return;

  // One write may evict a daemon and also replace or clear the view.
  const bool same_run = after.view().incarnation() == before.view().incarnation();
  const bool new_view = same_run && after.view().number() != before.view().number();
  peer::Succession sealed = before;
  for (const peer::View::Host& host : before.view().hosts()) {
    const uint64_t daemon = host.daemon().id();
    if (IsEvicted(before, daemon)) continue;
    const bool evicted = new_view ? std::ranges::count(after.last_evicted(), daemon,
                                                       &peer::Succession::Eviction::daemon) > 0
                                  : !same_run || IsEvicted(after, daemon);
    if (!evicted) continue;
    if (!same_run || after.has_ending()) {
      if (cluster_.Find(daemon).alive() && !implicated_.contains(daemon)) continue;  // It leaves.
    } else {
      OnEviction(daemon);
    }
    sealed.add_evicted()->set_daemon(daemon);
    runs_[before.view().incarnation()].evictions.emplace(before.view().number(), daemon);
  }

  if (new_view) OnNewView(sealed, after.view());
  if (!same_run || after.has_ending()) OnEnding(sealed, FromProto(after.ending()));
}

void Inquest::OnEviction(uint64_t id) {
  const Daemon& daemon = cluster_.Find(id);
  if (!daemon.alive() || daemon.draining()) return;
  if (!implicated_.contains(id) && !cluster_.has_cuts()) {
    cluster_.Flag(absl::StrCat("the daemon on h", daemon.host(), " is evicted for no reason"));
  }
  fenced_.insert(id);
  ++reached_["a live daemon was evicted"];
}

void Inquest::OnNewView(const peer::Succession& sealed, const peer::View& next) {
  for (const peer::View::Host& host : next.hosts()) {
    const uint64_t id = host.daemon().id();
    if (host.leaving() && cluster_.Find(id).draining()) ++reached_["a daemon drained"];
    if (Survives(sealed, id)) continue;
    ++reached_[fenced_.erase(id) > 0 ? "an evicted daemon came back as new" : "a daemon joined"];
  }
  for (const Report& report : sealed.reports()) {
    if (IsEvicted(sealed, report.daemon())) continue;
    if (!report.settled()) ++reached_["a view ended in its handover"];
    if (!report.ready()) continue;
    ++reached_[next.step() > report.committed() ? "a view change committed a step"
                                                : "a view change undid a step that was ready"];
  }
}

void Inquest::OnEnding(const peer::Succession& record, const absl::Status& ending) {
  Run& run = runs_[record.view().incarnation()];
  run.over = true;
  run.destroyed = IsAnythingDestroyed(record);
  if (absl::IsDataLoss(ending)) ++reached_["a run lost its data"];
  if (run.destroyed) return;
  if (absl::IsDataLoss(ending)) {
    return cluster_.Flag(absl::StrCat("a copy of everything is left, but: ", ending.message()));
  }
  for (const peer::View::Host& host : record.view().hosts()) {
    for (const peer::Worker& worker : host.workers()) {
      const uint64_t daemon = host.daemon().id();
      if (worker.vacant() || !Stays(record, {daemon, worker.session()})) continue;
      cluster_.Flag(absl::StrCat("a run ends under its workers: ", ending.ToString()));
    }
  }
}

// By the promises alone: replicas survive while one host does, keys with homes survive the loss of
// one host at a time, and the workers' state while one of them has it.
bool Inquest::IsAnythingDestroyed(const peer::Succession& record) const {
  const Run& run = runs_.at(record.view().incarnation());
  const auto lost =
      std::ranges::subrange(run.evictions.lower_bound(run.whole.number()), run.evictions.end()) |
      std::views::values;
  const auto has_replicas = [&](const peer::View::Host& host) {
    const uint64_t daemon = host.daemon().id();
    return Survives(record, daemon) && std::ranges::count(lost, daemon) == 0;
  };
  const auto can_inherit = [&](const peer::View::Host& host) {
    return Survives(record, host.daemon().id()) && !cluster_.Find(host.daemon().id()).draining();
  };
  if (std::ranges::none_of(run.whole.hosts(), has_replicas) ||
      std::ranges::none_of(record.view().hosts(), can_inherit))
    return true;
  if (std::ranges::distance(lost) >= 2 && hosts_struck_ >= 2 &&
      (model_.tables || model_.asynchronous))
    return true;
  return model_.has_state && std::ranges::none_of(run.informed, [&](const WorkerId& worker) {
           return Stays(record, worker);
         });
}

bool Inquest::Stays(const peer::Succession& record, const WorkerId& worker) const {
  const Daemon& daemon = cluster_.Find(worker.first);
  return Survives(record, daemon.id()) && daemon.alive() && !daemon.draining() &&
         !gone_.contains(worker);
}

}  // namespace gradkv::sim
