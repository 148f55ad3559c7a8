#include "server/protocol/elastic/next_view.h"

#include <algorithm>
#include <tuple>
#include <utility>
#include <vector>

namespace gradkv {
namespace {

using Hosts = std::vector<peer::View::Host>;
using Report = peer::Succession::Report;

void AddApplicants(const peer::Succession& succession, const Daemons& live, Hosts& hosts) {
  for (const peer::Succession::Applicant& applicant : succession.applicants()) {
    peer::View::Host& host = hosts.emplace_back();
    *host.mutable_daemon() = *live.at(applicant.daemon());
    *host.mutable_workers() = applicant.workers();
    host.set_newcomer(true);
  }
}

int CountWorkers(const Hosts& hosts) {
  int count = 0;
  for (const peer::View::Host& host : hosts) count += host.workers_size();
  return count;
}

// Ranks go by seniority, so the leader changes as seldom as it can and has the workers' state if
// any worker has.
void Arrange(Hosts hosts, peer::View& view) {
  std::vector<std::pair<peer::Worker*, bool>> workers;  // With whether its host is leaving.
  Daemons daemons;
  for (peer::View::Host& host : hosts) {
    if (host.workers().empty()) host.add_workers()->set_vacant(true);
    for (peer::Worker& worker : *host.mutable_workers()) {
      workers.emplace_back(&worker, host.leaving());
    }
  }
  std::ranges::stable_sort(workers, {}, [](const auto& entry) {
    const peer::Worker& worker = *entry.first;
    return std::tuple(entry.second, !worker.informed(), !worker.stepping(), worker.vacant(),
                      worker.session() == 0, worker.rank() < 0, worker.rank());
  });
  for (int rank = 0; rank < std::ssize(workers); ++rank) workers[rank].first->set_rank(rank);
  for (peer::View::Host& host : hosts) {
    std::sort(host.mutable_workers()->begin(), host.mutable_workers()->end(),
              [](const peer::Worker& a, const peer::Worker& b) { return a.rank() < b.rank(); });
  }
  std::ranges::sort(hosts, {}, [](const peer::View::Host& host) { return host.workers(0).rank(); });
  view.mutable_hosts()->Assign(hosts.begin(), hosts.end());
  for (const peer::View::Host& host : hosts) daemons[host.daemon().id()] = &host.daemon();
  ShareOut(daemons, view);
}

// A daemon commits only when all are ready. So if one survivor is not, nobody has; and if all
// survivors are, they hold all that the step needs, whatever the others did.
uint64_t CommittedSteps(const peer::Succession& succession) {
  const auto& reports = succession.reports();
  const uint64_t most = std::ranges::max(reports, {}, &Report::committed).committed();
  const bool all_ready = std::ranges::all_of(reports, [most](const Report& report) {
    return report.ready() && report.committed() == most;
  });
  return most + (all_ready ? 1 : 0);
}

Hosts Survivors(const peer::Succession& succession) {
  Hosts hosts;
  std::vector<uint64_t> handed_over;
  bool has_heir = false;
  for (const peer::View::Host& old : succession.view().hosts()) {
    const auto report = std::ranges::find(succession.reports(), old.daemon().id(), &Report::daemon);
    if (report == succession.reports().end()) continue;
    has_heir |= !old.leaving();
    if (old.leaving() && report->leaving() && report->settled()) {
      handed_over.push_back(report->daemon());
    }
    peer::View::Host& host = hosts.emplace_back();
    *host.mutable_daemon() = old.daemon();
    *host.mutable_workers() = report->workers();
    host.set_newcomer(old.newcomer() && !report->settled());
    host.set_leaving(report->leaving());
  }
  std::erase_if(hosts, [&](const peer::View::Host& host) {
    return has_heir && std::ranges::count(handed_over, host.daemon().id()) > 0;
  });
  return hosts;
}

}  // namespace

std::optional<peer::View> FirstView(const std::string& job, const peer::Succession& succession,
                                    const Daemons& live, size_t chunk_bytes,
                                    absl::Time time_of_day) {
  Hosts hosts;
  AddApplicants(succession, live, hosts);
  if (hosts.empty() || CountWorkers(hosts) < succession.applicants(0).elastic().min_workers()) {
    return std::nullopt;
  }
  peer::View view;
  view.set_job(job);
  view.set_incarnation(absl::ToUnixNanos(time_of_day));
  view.set_number(1);
  view.set_chunk_bytes(chunk_bytes);
  *view.mutable_elastic() = succession.applicants(0).elastic();
  Arrange(std::move(hosts), view);
  return view;
}

Successor NextView(const peer::Succession& succession, const Daemons& live) {
  const auto any = [&](auto field) { return std::ranges::any_of(succession.reports(), field); };
  if (succession.reports().empty()) {
    return {.ending = absl::DataLossError("it has lost all its daemons")};
  }
  // A worker that comes as the last one closes is for the next run.
  Hosts hosts = Survivors(succession);
  if (CountWorkers(hosts) == 0 && any(&Report::closed)) return {};
  if (CountWorkers(hosts) == 0 && any(&Report::has_state)) {
    return {.ending = absl::DataLossError("it has lost all its workers, and so their state")};
  }
  AddApplicants(succession, live, hosts);
  if (std::ranges::all_of(hosts, &peer::View::Host::leaving)) {
    return {.ending = absl::UnavailableError("all its daemons were stopped, or had no workers")};
  }
  const peer::View& old = succession.view();
  peer::View view = old;
  view.set_number(old.number() + 1);
  view.set_step(CommittedSteps(succession));
  view.set_attempt(view.step() == old.step() ? old.attempt() + 1 : 0);
  view.set_begun(old.begun() || any(&Report::settled));
  Arrange(std::move(hosts), view);
  return {std::move(view)};
}

}  // namespace gradkv
