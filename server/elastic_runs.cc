#include "server/elastic_runs.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "server/protocol/elastic/succession.h"

namespace gradkv {

std::shared_ptr<ElasticRun> ElasticRuns::Find(const std::string& name) const {
  const auto found = runs_.find(name);
  return found == runs_.end() ? nullptr : found->second;
}

std::shared_ptr<ElasticRun> ElasticRuns::FindOrStart(const std::string& name) {
  if (std::shared_ptr<ElasticRun> run = Find(name)) return run;
  ElasticJob::Settings settings = settings_;
  settings.name = name;
  auto run = std::make_shared<ElasticRun>(machinery_, std::move(settings),
                                          [this, name] { OnChanged(name); });
  runs_[name] = run;
  if (draining_) run->Tell(&ElasticJob::OnDrain);
  TellOfRecord(name, *run);
  return run;
}

void ElasticRuns::TellOfRecord(const std::string& name, ElasticRun& run) const {
  run.Tell([&](ElasticJob& job, absl::Time now) {
    if (!registrar_.reachable().ok()) return job.OnRecordUnreachable(registrar_.reachable(), now);
    return job.OnRecord(registrar_.RecordOf(name), registrar_.daemons(), now);
  });
}

void ElasticRuns::OnClusterChanged() {
  for (const auto& [name, run] : runs_) TellOfRecord(name, *run);
  // A swap may land after the workers that it was for have gone.
  for (const auto& [name, record] : registrar_.records()) {
    if (Mentions(record.elastic(), settings_.daemon)) FindOrStart(name);
  }
  changed_();
}

// Any daemon clears away what daemons that are gone have left.
peer::JobRecord ElasticRuns::Amend(const peer::JobRecord& record) const {
  if (const std::shared_ptr<ElasticRun> run = Find(record.name()))
    return run->job().Amend(absl::Now());
  return gradkv::Amend(record, ById(registrar_.daemons()), {.daemon = settings_.daemon},
                       absl::Now());
}

void ElasticRuns::OnChanged(const std::string& name) {
  if (const std::shared_ptr<ElasticRun> run = Find(name); run && run->job().idle()) {
    run->CloseInbound();
    runs_.erase(name);
  }
  registrar_.ReconcileSoon(name);
  changed_();
}

void ElasticRuns::Drain() {
  draining_ = true;
  for (const auto& [name, run] : runs_) run->Tell(&ElasticJob::OnDrain);
}

void ElasticRuns::Stop(const absl::Status& why) {
  for (const auto& [name, run] : runs_) {
    run->Tell([&why](ElasticJob& job, absl::Time now) { return job.OnQuit(why, now); });
  }
  Drain();
}

bool ElasticRuns::drained() const {
  return std::ranges::all_of(runs_,
                             [](const auto& entry) { return entry.second->job().drained(); });
}

std::set<std::string> ElasticRuns::occupied() const {
  std::set<std::string> names;
  for (const auto& [name, run] : runs_) {
    if (run->job().has_workers() || !run->job().holdings().store.empty()) names.insert(name);
  }
  return names;
}

void ElasticRuns::BeginSurvey() {
  for (const auto& [name, run] : runs_) run->Tell(&ElasticJob::OnSurvey);
}

bool ElasticRuns::surveyed() const {
  return std::ranges::all_of(runs_, [](const auto& entry) {
    const Survey* survey = entry.second->job().survey();
    return survey == nullptr || survey->complete();
  });
}

void ElasticRuns::Describe(const v1::StatusRequest& request, v1::StatusReply& reply) const {
  for (const auto& [name, run] : runs_) {
    if (!run->job().idle()) *reply.add_jobs() = run->Describe(request);
  }
}

}  // namespace gradkv
