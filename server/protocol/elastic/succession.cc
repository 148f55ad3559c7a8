#include "server/protocol/elastic/succession.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "server/protocol/elastic/next_view.h"

namespace gradkv {
namespace {

using peer::Succession;

void EraseIf(auto& repeated, const auto& unwanted) {
  repeated.erase(std::remove_if(repeated.begin(), repeated.end(), unwanted), repeated.end());
}

// In place of the daemon's old entry, so that saying the same again changes nothing.
void PutEntry(auto& repeated, const auto& entry) {
  const auto old =
      std::ranges::find(repeated, entry.daemon(), [](const auto& other) { return other.daemon(); });
  (old == repeated.end() ? *repeated.Add() : *old) = entry;
}

bool HasEntry(const auto& repeated, uint64_t daemon) {
  return std::ranges::any_of(repeated,
                             [daemon](const auto& entry) { return entry.daemon() == daemon; });
}

void Evict(Succession& succession, uint64_t daemon, const std::string& why) {
  if (!IsMember(succession, daemon)) return;
  Succession::Eviction& eviction = *succession.add_evicted();
  eviction.set_daemon(daemon);
  eviction.set_why(why);
  EraseIf(*succession.mutable_reports(),
          [daemon](const auto& report) { return report.daemon() == daemon; });
}

// The broken links of one member, as the reports of members tell them.
struct Grievances {
  int accusers = 0;  // Those that have a vote.
  int links = 0;     // From it or to it.
  bool suspected = false;
  bool leaving = false;
  std::string why;
};

// Daemons that have the job's keys decide, so that a newcomer cannot evict them.
bool HasVote(const Succession& succession, const peer::View::Host& host) {
  return !host.newcomer() ||
         std::ranges::any_of(succession.reports(), &Succession::Report::settled) ||
         std::ranges::all_of(succession.view().hosts(), &peer::View::Host::newcomer);
}

std::map<uint64_t, Grievances> CountGrievances(const Succession& succession) {
  std::map<uint64_t, Grievances> all;
  for (const peer::View::Host& host : succession.view().hosts()) {
    const uint64_t daemon = host.daemon().id();
    const auto report =
        std::ranges::find(succession.reports(), daemon, &Succession::Report::daemon);
    if (report == succession.reports().end()) continue;
    for (const Succession::Eviction& suspicion : report->suspects()) {
      if (!IsMember(succession, suspicion.daemon())) continue;
      Grievances& of_suspect = all[suspicion.daemon()];
      // One that is leaving would end the job by evicting its only heir.
      const bool disinherits = report->leaving() && succession.view().hosts_size() == 2;
      of_suspect.accusers += HasVote(succession, host) && !disinherits ? 1 : 0;
      of_suspect.suspected = true;
      all[daemon].leaving = report->leaving();
      for (Grievances* end : {&of_suspect, &all[daemon]}) {
        ++end->links;
        end->why = suspicion.why();
      }
    }
  }
  return all;
}

// A daemon that is cut off suspects all the others, so one accuser is not enough: it takes half the
// view, or the end of the suspect's lease, or else time. False if nobody is to go yet.
bool EvictOne(Succession& succession, const Daemons& live, const Testimony& testimony) {
  const uint64_t self = testimony.daemon;
  const double waited = testimony.waited;
  // With a hub most daemons only begin to watch a suspect now, and all must be heard before blame.
  const double deliberated = waited - (testimony.has_hub ? 1 : 0);
  const peer::View& view = succession.view();
  const auto voters = std::ranges::count_if(
      view.hosts(), [&](const auto& host) { return HasVote(succession, host); });
  std::map<uint64_t, Grievances> grievances = CountGrievances(succession);
  const peer::View::Host* worst = nullptr;
  const auto blame = [&](const peer::View::Host& host) {
    const Grievances& own = grievances[host.daemon().id()];
    return std::tuple(own.links, !HasVote(succession, host), own.leaving, own.suspected);
  };
  for (const peer::View::Host& host : view.hosts()) {
    const uint64_t daemon = host.daemon().id();
    if (!IsMember(succession, daemon)) continue;
    const Grievances& own = grievances[daemon];
    const bool silent = !HasEntry(succession.reports(), daemon);
    const bool outvoted = 2 * own.accusers >= voters;
    if (outvoted || (own.suspected && (!live.contains(daemon) || (silent && waited >= 1)))) {
      Evict(succession, daemon, own.why);
      return true;
    }
    if (silent && waited >= 2) {
      Evict(succession, daemon, "it took no part in a change of view");
      return true;
    }
    // If this daemon is the most to blame and nobody evicts it, those that it suspects are gone.
    if (daemon == self && deliberated >= 2) continue;
    if (own.links > 0 && (worst == nullptr || blame(host) >= blame(*worst))) worst = &host;
  }
  if (worst == nullptr || worst->daemon().id() == self || deliberated < 1) return false;
  Evict(succession, worst->daemon().id(), grievances[worst->daemon().id()].why);
  return true;
}

void EndRun(Succession& succession, const absl::Status& ending) {
  *succession.mutable_ending() = ToProto(ending);
  succession.clear_reports();
  succession.clear_applicants();
}

void Succeed(Succession& succession, const Daemons& live) {
  const bool complete =
      succession.reports_size() + succession.evicted_size() == succession.view().hosts_size();
  if (!complete || !CountGrievances(succession).empty()) return;
  Successor next = NextView(succession, live);
  if (!next.view) return EndRun(succession, next.ending);
  *succession.mutable_view() = *std::move(next.view);
  succession.mutable_last_evicted()->Swap(succession.mutable_evicted());
  succession.clear_evicted();
  succession.clear_reports();
  succession.clear_applicants();
}

void AmendView(Succession& succession, const Daemons& live, const Testimony& testimony) {
  if (!IsMember(succession, testimony.daemon)) {
    if (testimony.waited >= 1 && !HasLiveMember(succession, live)) {
      EndRun(succession, absl::DataLossError("it has lost all its daemons"));
    }
    return;
  }
  if (!testimony.failure.ok()) return EndRun(succession, testimony.failure);
  if (testimony.resignation) {
    Evict(succession, testimony.daemon, *testimony.resignation);
  } else if (testimony.report) {
    PutEntry(*succession.mutable_reports(), *testimony.report);
    while (IsMember(succession, testimony.daemon) && EvictOne(succession, live, testimony)) {
    }
  }
  Succeed(succession, live);
}

void ClearIfOver(peer::JobRecord& record, const Daemons& live) {
  const Succession& succession = record.elastic();
  if (succession.has_view() ? succession.has_ending() && !HasLiveMember(succession, live)
                            : succession.applicants().empty()) {
    record.clear_elastic();
  }
}

}  // namespace

peer::JobRecord Amend(peer::JobRecord record, const Daemons& live, const Testimony& testimony,
                      absl::Time time_of_day) {
  if (!live.contains(testimony.daemon)) return record;
  Succession& succession = *record.mutable_elastic();
  const bool applies =
      testimony.applicant && !succession.has_ending() && !IsMember(succession, testimony.daemon);
  if (applies) PutEntry(*succession.mutable_applicants(), *testimony.applicant);
  EraseIf(*succession.mutable_applicants(), [&](const Succession::Applicant& applicant) {
    return !live.contains(applicant.daemon()) ||
           (applicant.daemon() == testimony.daemon && !applies);
  });

  if (succession.has_ending()) {
    if (testimony.resignation) Evict(succession, testimony.daemon, *testimony.resignation);
  } else if (succession.has_view()) {
    AmendView(succession, live, testimony);
  } else if (auto view =
                 FirstView(record.name(), succession, live, testimony.chunk_bytes, time_of_day)) {
    *succession.mutable_view() = *std::move(view);
    succession.clear_applicants();
  }
  ClearIfOver(record, live);
  return record;
}

void DropIfUnused(peer::JobRecord& record, const Daemons& live) {
  const Succession& succession = record.elastic();
  const bool used = std::ranges::any_of(succession.view().hosts(), [&](const auto& host) {
    return live.contains(host.daemon().id()) && host.workers(0).session() != 0;
  });
  if (used || !succession.has_view()) return;
  if (!succession.has_ending())
    EndRun(*record.mutable_elastic(), absl::AbortedError("it was dropped"));
  ClearIfOver(record, live);
}

bool IsMember(const Succession& succession, uint64_t daemon) {
  const auto is_it = [daemon](const auto& host) { return host.daemon().id() == daemon; };
  return std::ranges::any_of(succession.view().hosts(), is_it) &&
         !HasEntry(succession.evicted(), daemon);
}

bool HasLiveMember(const Succession& succession, const Daemons& live) {
  return std::ranges::any_of(succession.view().hosts(), [&](const peer::View::Host& host) {
    return live.contains(host.daemon().id()) && !HasEntry(succession.evicted(), host.daemon().id());
  });
}

bool Mentions(const Succession& succession, uint64_t daemon) {
  return IsMember(succession, daemon) || HasEntry(succession.applicants(), daemon);
}

bool IsSealed(const Succession& succession) {
  return !succession.reports().empty() || !succession.evicted().empty();
}

std::string WhyEvicted(const Succession& succession, uint64_t daemon) {
  for (const auto* list : {&succession.evicted(), &succession.last_evicted()}) {
    const auto found = std::ranges::find(*list, daemon, &Succession::Eviction::daemon);
    if (found != list->end()) return found->why();
  }
  return "the others have gone on without it";
}

std::string DescribeForming(const Succession& succession) {
  if (succession.has_ending()) return "its previous run has not ended on all daemons";
  if (succession.has_view()) return "its daemons have not come to the end of a step";
  if (succession.applicants().empty()) return "no worker is on record yet";
  int workers = 0;
  for (const Succession::Applicant& applicant : succession.applicants())
    workers += applicant.workers_size();
  return absl::StrCat("it has ", workers, " of its min_workers, ",
                      succession.applicants(0).elastic().min_workers());
}

}  // namespace gradkv
