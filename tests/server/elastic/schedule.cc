#include "tests/server/elastic/schedule.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace gradkv::sim {
namespace {

// Well below the progress timeout, which would otherwise hide a hang.
constexpr absl::Duration kLongestStandstill = absl::Seconds(10);

Model::Options AnyModel(Agenda& chance) {
  Model::Options model{.size = static_cast<int64_t>(7 + chance.Below(5)),
                       .global_batch = static_cast<int64_t>(3 + chance.Below(4)),
                       .seed = chance.Below(1000),
                       .adam = chance.OneIn(2),
                       .codec = static_cast<Codec>(chance.OneIn(2) ? 1 : chance.Below(7)),
                       .tables = chance.OneIn(4),
                       .asynchronous = chance.OneIn(2),
                       .has_state = chance.OneIn(3),
                       .evaluates = chance.OneIn(4)};
  model.elastic.set_min_workers(chance.OneIn(4) ? 2 + chance.Below(2) : 1);
  if (chance.OneIn(12)) {
    model.elastic.set_checkpoint("run");
    model.elastic.set_every(chance.Below(4));
  }
  return model;
}

}  // namespace

Schedule::Schedule(uint64_t seed, const std::string& data_dir, bool trace)
    : data_dir_(data_dir),
      crowded_(seed % 8 == 3),
      cluster_({.seed = seed,
                .chunk_bytes = seed % 8 == 0 ? size_t{16} : size_t{128},
                .data_dir = data_dir,
                .trace = trace}),
      model_(AnyModel(agenda_)),
      pace_(absl::Milliseconds(agenda_.OneIn(3) ? 800 : 5)) {}

std::string Schedule::Run() {
  const Model::Options& model = model_.options();
  cluster_.Trace(absl::StrCat("tables ", model.tables, ", asynchronous ", model.asynchronous,
                              ", state ", model.has_state, ", evaluates ", model.evaluates, ", ",
                              "min_workers ", model.elastic.min_workers(), ", checkpoint ",
                              model.elastic.checkpoint(), " every ", model.elastic.every()));
  if (!model.elastic.checkpoint().empty()) {
    std::filesystem::remove_all(data_dir_);
    std::filesystem::create_directories(data_dir_);
  }
  agenda_.set_rough(agenda_.OneIn(2));
  for (int host = crowded_ ? hosts_ - 1 - agenda_.Below(3) : agenda_.Below(hosts_); host >= 0;
       --host) {
    cluster_.Start(host);
    constexpr std::array kWorkers = {0, 1, 1, 1, 1, 2, 2, 3};
    for (int i = crowded_ ? 1 : kWorkers[agenda_.Below(kWorkers.size())]; i > 0; --i)
      AddWorker(host);
  }
  while (std::ssize(trainers_) < model.elastic.min_workers()) AddWorker(0);

  for (int faults = 1 + agenda_.Below(7); faults > 0; --faults) {
    AwaitMoment();
    Strike();
  }
  Calm();
  FinishTraining();
  WindDown();
  audit_.CheckParts();
  if (cluster_.store().late_swaps() > 0) audit_.Count("a swap was applied after it was given up");
  return cluster_.violation();
}

// Races are about commits and recoveries, so most faults are aimed at those.
void Schedule::AwaitMoment() {
  constexpr absl::Duration kPatience = absl::Seconds(4);
  constexpr std::array kCues = {kReadyCame, kReadyCame, kHandoverCame, kRecordChanged};
  if (const size_t choice = agenda_.Below(kCues.size() + 1); choice < kCues.size()) {
    const std::string cue = kCues[choice];
    const int wanted = times(cue) + 1 + agenda_.Below(cue == kRecordChanged ? 4 : 12);
    cluster_.RunUntil([&] { return times(cue) >= wanted; }, kPatience);
  } else {
    const uint64_t wanted = agenda_.events_run() + agenda_.Below(600);
    cluster_.RunUntil([&] { return agenda_.events_run() >= wanted; }, kPatience);
  }
}

void Schedule::Strike() {
  Trainer* worker = AnyWorker();
  const uint64_t choice = agenda_.Below(100);
  if (worker == nullptr || choice < 14) return AddWorker(agenda_.Below(hosts_));
  if (choice < 24) return KillWorker();
  if (choice < 29) return worker->BreakStream();
  if (choice < 34) return worker->AbandonNextStep();
  if (choice < 37) return worker->QuitAfterNextStep();
  if (choice < 39) return StallWorker();
  if (AnyDaemon() == nullptr) return;
  if (choice < 56) return KillDaemon();
  if (choice < 66) return DrainDaemon();
  if (choice < 76) return FreezeDaemon();
  if (choice < 88) return Partition();
  if (choice < 96) return Suspect();
  CutOffRecord();
}

void Schedule::KillWorker() {
  Trainer& worker = *AnyWorker();
  worker.Kill();
  if (!agenda_.OneIn(3)) Mend(AnySpell(), [this, &worker] { AddWorker(worker.host()); });
}

void Schedule::StallWorker() {
  Trainer& worker = *AnyWorker();
  worker.SetFrozen(true);
  Mend(agenda_.UpTo(2 * kProgressTimeout), [&worker] { worker.SetFrozen(false); });
}

void Schedule::KillDaemon() {
  Daemon& daemon = *AnyDaemon();
  audit_.inquest().Allow(1);
  daemon.Kill();
  if (agenda_.OneIn(4)) daemon.record().Revoke();
  if (agenda_.OneIn(2)) return RestartLater(daemon);
  for (Trainer& worker : trainers_) {
    if (worker.host() == daemon.host()) worker.Kill();
  }
}

void Schedule::DrainDaemon() {
  Daemon& daemon = *AnyDaemon();
  daemon.Drain();
  if (agenda_.OneIn(2)) RestartLater(daemon);
}

void Schedule::FreezeDaemon() {
  Daemon& daemon = *AnyDaemon();
  audit_.inquest().Implicate(daemon);
  audit_.inquest().Allow(1);
  daemon.SetFrozen(true);
  Mend(AnySpell(), [this, &daemon] {
    ImplicateAll();  // If it comes back in time, one that has suspected it may have to go instead.
    if (daemon.alive()) agenda_.OneIn(6) ? daemon.Kill() : daemon.SetFrozen(false);
  });
}

void Schedule::Partition() {
  const bool one_host = agenda_.OneIn(2);
  const uint64_t side =
      (uint64_t{1} << AnyDaemon()->host()) | (one_host ? 0 : agenda_.Below(1 << hosts_));
  const auto inside = [side](int host) { return (side >> host & 1) != 0; };
  const bool symmetric = !agenda_.OneIn(3);
  const std::array loses_record = {agenda_.OneIn(3), agenda_.OneIn(3)};
  audit_.inquest().Allow(one_host && !loses_record[false] ? 1 : hosts_);
  std::vector<RecordStore::Client*> cut_off;
  for (Daemon& daemon : cluster_.daemons()) {
    if (daemon.alive() && loses_record[inside(daemon.host())]) cut_off.push_back(&daemon.record());
  }
  const auto set = [this, inside, symmetric, cut_off](bool cut) {
    ImplicateAll();
    for (RecordStore::Client* client : cut_off) client->SetCutOff(cut);
    for (int from = 0; from < hosts_; ++from) {
      for (int to = 0; to < hosts_; ++to) {
        if (inside(from) != inside(to) && (symmetric || inside(from)))
          cluster_.SetCut(from, to, cut);
      }
    }
  };
  set(true);
  Mend(AnySpell(), [set] { set(false); });
}

void Schedule::Suspect() {
  Daemon& accuser = *AnyDaemon();
  Daemon& accused = *AnyDaemon();
  audit_.inquest().Implicate(accuser);
  audit_.inquest().Implicate(accused);
  audit_.inquest().Allow(1);
  cluster_.Trace(accuser, absl::StrCat("loses its link to h", accused.host()));
  accuser.BreakLinkTo(accused);
}

// For one daemon, or as in an outage, for all.
void Schedule::CutOffRecord() {
  const Daemon* only = agenda_.OneIn(2) ? AnyDaemon() : nullptr;
  const absl::Duration spell = AnySpell();
  for (Daemon& daemon : cluster_.daemons()) {
    if (!daemon.alive() || (only != nullptr && only != &daemon)) continue;
    cluster_.Trace(daemon,
                   absl::StrCat("is cut off from the record for ", absl::FormatDuration(spell)));
    audit_.inquest().Implicate(daemon);
    audit_.inquest().Allow(1);
    daemon.record().SetCutOff(true);
    Mend(spell, [&daemon] { daemon.record().SetCutOff(false); });
  }
}

void Schedule::Calm() {
  cluster_.RunUntil([this] { return repairs_due_ == 0; }, absl::InfiniteDuration());
  cluster_.Trace("the faults are over");
  agenda_.set_rough(false);
}

// As a launcher would, it brings back daemons, and replaces workers until one has come to the end.
// Too few may be left after that, and those must give up.
void Schedule::FinishTraining() {
  const auto working = [this] { return std::ranges::count_if(trainers_, &Trainer::working); };
  const auto finished = [this] { return std::ranges::any_of(trainers_, &Trainer::finished); };
  absl::Time last_progress = agenda_.now();
  for (int commits = times(kPartCommitted); cluster_.violation().empty();) {
    for (const Trainer& worker : trainers_) {
      if (worker.working()) cluster_.Start(worker.host());
    }
    if (cluster_.RunUntil([&] { return working() == 0 && finished(); }, absl::Seconds(1))) return;
    const bool too_few = working() < model_.options().elastic.min_workers();
    if (std::exchange(commits, times(kPartCommitted)) != times(kPartCommitted)) {
      last_progress = agenda_.now();
    } else if (too_few && !finished()) {
      AddWorker(agenda_.Below(hosts_));
    }
    if (agenda_.now() - last_progress > (too_few ? 10 * kProgressTimeout : kLongestStandstill)) {
      cluster_.Flag("the job does not finish");
    }
  }
}

void Schedule::WindDown() {
  for (int changes = -1; std::exchange(changes, times(kRecordChanged)) != times(kRecordChanged);) {
    cluster_.RunFor(2 * kLease);
  }
  if (!cluster_.violation().empty()) return;
  audit_.CheckBackups();
  for (Trainer& worker : trainers_) worker.Close();

  const auto holds_nothing = [](const Daemon& daemon) {
    return !daemon.alive() || (daemon.job() == nullptr && daemon.open_calls() == 0);
  };
  if (!cluster_.RunUntil([&] { return std::ranges::all_of(cluster_.daemons(), holds_nothing); },
                         2 * kProgressTimeout)) {
    cluster_.Flag("a daemon holds on to the job, or to a call");
  }
  cluster_.RunFor(kLease);
  for (const Daemon& daemon : cluster_.daemons()) {
    if (daemon.alive() && daemon.reserved() > 0) cluster_.Flag("memory is still reserved");
  }
}

void Schedule::ImplicateAll() {
  for (const Daemon& daemon : cluster_.daemons()) audit_.inquest().Implicate(daemon);
}

void Schedule::AddWorker(int host) {
  cluster_.Start(host);
  trainers_.emplace_back(cluster_, model_, audit_,
                         Trainer::Options{.host = host,
                                          .max_batch = static_cast<int64_t>(agenda_.Below(4)),
                                          .pace = pace_,
                                          .lingers = agenda_.OneIn(2)});
}

Trainer* Schedule::AnyWorker() {
  std::vector<Trainer*> working;
  for (Trainer& worker : trainers_) {
    if (worker.working()) working.push_back(&worker);
  }
  return working.empty() ? nullptr : working[agenda_.Below(working.size())];
}

Daemon* Schedule::AnyDaemon() {
  std::vector<Daemon*> alive;
  for (Daemon& daemon : cluster_.daemons()) {
    if (daemon.alive()) alive.push_back(&daemon);
  }
  return alive.empty() ? nullptr : alive[agenda_.Below(alive.size())];
}

// Unnoticed, or ending about when the timeouts strike, or after them.
absl::Duration Schedule::AnySpell() {
  return agenda_.UpTo(agenda_.OneIn(3) ? kLivenessTimeout / 4 : 5 * kLivenessTimeout);
}

void Schedule::RestartLater(Daemon& daemon) {
  Mend(AnySpell(), [this, host = daemon.host()] { cluster_.Start(host); });
}

void Schedule::Mend(absl::Duration delay, Event repair) {
  ++repairs_due_;
  agenda_.After(delay, [this, repair = std::move(repair)]() mutable {
    --repairs_due_;
    std::move(repair)();
  });
}

int Schedule::times(const std::string& what) const {
  const auto found = reached().find(what);
  return found == reached().end() ? 0 : found->second;
}

}  // namespace gradkv::sim
