#include "tests/server/elastic/cluster.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace gradkv::sim {
namespace {

constexpr uint64_t kMostEvents = 1'000'000;

// A daemon's id ends in its host.
std::string NameOf(uint64_t daemon) { return absl::StrCat("h", daemon % 100, "/", daemon / 100); }

std::string Describe(const google::protobuf::RepeatedPtrField<peer::Worker>& workers) {
  std::string text;
  for (const peer::Worker& worker : workers) {
    absl::StrAppend(&text, " ", worker.vacant() ? "vacant" : absl::StrCat("s", worker.session()),
                    worker.stepping() ? "+" : "", worker.informed() ? "+" : "",
                    worker.benched() ? " benched" : "");
  }
  return text;
}

std::string Describe(const peer::Succession& record) {
  std::string text =
      absl::StrCat("view ", record.view().number(), " at step ", record.view().step(), ":");
  for (const peer::View::Host& host : record.view().hosts()) {
    absl::StrAppend(&text, " [", NameOf(host.daemon().id()), host.newcomer() ? " new" : "",
                    host.leaving() ? " leaving" : "", Describe(host.workers()), "]");
  }
  for (const peer::Succession::Report& report : record.reports()) {
    absl::StrAppend(&text, " report(", NameOf(report.daemon()), " at ", report.committed(),
                    report.ready() ? " ready" : "", report.settled() ? "" : " unsettled",
                    report.leaving() ? " leaving" : "", Describe(report.workers()));
    for (const peer::Succession::Eviction& suspect : report.suspects()) {
      absl::StrAppend(&text, " suspects ", NameOf(suspect.daemon()));
    }
    text += ")";
  }
  for (const peer::Succession::Eviction& eviction : record.evicted()) {
    absl::StrAppend(&text, " evicted(", NameOf(eviction.daemon()), ": ", eviction.why(), ")");
  }
  for (const peer::Succession::Applicant& applicant : record.applicants()) {
    absl::StrAppend(&text, " applicant(", NameOf(applicant.daemon()), Describe(applicant.workers()),
                    ")");
  }
  if (record.has_ending()) absl::StrAppend(&text, " ending(", record.ending().message(), ")");
  return text;
}

}  // namespace

Cluster::Cluster(Options options) : options_(std::move(options)) {
  if (!options_.trace) return;
  store_.Watch([this](const peer::JobRecord&, const peer::JobRecord& record) {
    Trace(absl::StrCat("record: ", Describe(record.elastic())));
  });
}

// Messages and calls hold memory that a daemon's budget counts.
Cluster::~Cluster() {
  for (Daemon& daemon : daemons_) {
    if (daemon.alive()) daemon.Kill();
  }
  agenda_.Clear();
}

Daemon& Cluster::Start(int host) {
  Daemon*& daemon = hosts_[host];
  if (daemon != nullptr && daemon->alive()) return *daemon;
  const uint64_t id = ((1 + agenda_.Below(99)) * 1000 + daemons_.size()) * 100 + host;
  daemon = &daemons_.emplace_back(*this, host, id);
  Trace(*daemon, "starts");
  return *daemon;
}

Daemon& Cluster::Find(uint64_t id) { return daemons_.at(id / 100 % 1000); }

Session& Cluster::Connect(int host) { return sessions_.emplace_back(agenda_, at(host)); }

void Cluster::SetCut(int from, int to, bool cut) {
  Trace(absl::StrCat(cut ? "cut" : "healed", ": h", from, " to h", to));
  if (cut) {
    cuts_.emplace(from, to);
  } else {
    cuts_.erase({from, to});
  }
  Review();
}

void Cluster::HoldBack(Filter filter) {
  held_ = std::move(filter);
  Review();
}

bool Cluster::RunUntil(const std::function<bool()>& done, absl::Duration patience) {
  const absl::Time limit = agenda_.now() + patience;
  while (violation_.empty() && !done()) {
    if (!agenda_.Step(limit)) return false;
    if (agenda_.events_run() > kMostEvents) Flag("the daemons never rest");
  }
  return violation_.empty();
}

void Cluster::RunFor(absl::Duration time) {
  RunUntil([] { return false; }, time);
}

void Cluster::Flag(std::string_view violation) {
  Trace(absl::StrCat("VIOLATION: ", violation));
  if (violation_.empty()) violation_ = violation;
}

void Cluster::Trace(std::string_view line) const {
  if (!options_.trace) return;
  const double seconds = absl::ToDoubleSeconds(agenda_.now() - Agenda::kStart);
  std::cerr << absl::StrFormat("%10.6f %s\n", seconds, line);
}

void Cluster::Trace(const Daemon& daemon, std::string_view line) const {
  if (options_.trace) Trace(absl::StrCat(NameOf(daemon.id()), " ", line));
}

ElasticJob::Settings Cluster::SettingsFor(uint64_t daemon) const {
  return {.name = kJob,
          .daemon = daemon,
          .chunk_bytes = options_.chunk_bytes,
          .liveness_timeout = kLivenessTimeout,
          .progress_timeout = kProgressTimeout,
          .data_dir = options_.data_dir,
          .durable_record = options_.durable_record};
}

void Cluster::Review() {
  for (Daemon& daemon : daemons_) daemon.ReviewLinks();
  for (Session& session : sessions_) {
    if (!session.daemon().alive()) session.Break();
  }
}

}  // namespace gradkv::sim
