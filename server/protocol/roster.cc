#include "server/protocol/roster.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "server/protocol/ownership.h"
#include "server/protocol/wording.h"

namespace gradkv {
namespace {

using Holder = peer::JobRecord::Holder;
using Workers = std::map<int, peer::Worker>;  // By rank.

// The run whose keys the next one starts with, or 0.
uint64_t KeptIncarnation(const peer::JobRecord& record) {
  uint64_t kept = 0;
  for (const Holder& holder : record.holders()) {
    if (!holder.running() && !IsObsolete(record, holder.incarnation())) {
      kept = std::max(kept, holder.incarnation());
    }
  }
  return kept;
}

// Whether the next run may have workers on this daemon.
absl::Status CheckKept(const peer::JobRecord& record, const Daemons& daemons, uint64_t daemon) {
  const uint64_t kept = KeptIncarnation(record);
  if (kept == 0 || IsRunning(record)) return absl::OkStatus();
  bool here = false;
  std::string places;
  for (const Holder& holder : record.holders()) {
    if (holder.incarnation() != kept) continue;
    if (!holder.failure().empty()) {
      return absl::FailedPreconditionError(absl::StrCat("it was kept, and has failed (",
                                                        holder.failure(),
                                                        "); `gradkv drop` it to start afresh"));
    }
    here |= holder.daemon() == daemon;
    const auto live = daemons.find(holder.daemon());
    if (live == daemons.end()) continue;
    absl::StrAppend(&places, places.empty() ? "" : ", ", live->second->host(), " (",
                    live->second->address(), ")");
  }
  if (here) return absl::OkStatus();
  if (places.empty()) places = "daemons that are out of reach or have stopped";
  return absl::FailedPreconditionError(
      absl::StrCat("it was kept, and its keys are only on ", places,
                   "; connect there, or `gradkv drop` it to start afresh"));
}

// For the worker that completes the ranks.
absl::Status CheckHomes(const peer::JobRecord& record, const Workers& others,
                        const peer::Worker& last) {
  if (std::ssize(others) + 1 != last.world_size() || IsRunning(record)) return absl::OkStatus();
  std::set<uint64_t> daemons = {last.daemon()};
  for (const auto& [rank, worker] : others) daemons.insert(worker.daemon());
  const uint64_t kept = KeptIncarnation(record);
  for (const Holder& holder : record.holders()) {
    if (holder.incarnation() != kept || holder.homes() <= daemons.size()) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "it was kept with tables or asynchronous keys spread over ", holder.homes(),
        " daemons, and this run has workers on ", daemons.size(),
        "; run on them all, where you can save it, or `gradkv drop` it to start afresh"));
  }
  return absl::OkStatus();
}

absl::Status CheckFits(const peer::Worker& worker, const Workers& workers, const Daemons& daemons) {
  if (workers.empty()) return absl::OkStatus();
  if (const peer::Worker& first = workers.begin()->second;
      first.world_size() != worker.world_size()) {
    return absl::InvalidArgumentError(absl::StrCat("its world size is ", worker.world_size(),
                                                   ", but ", Rank{first.rank()}, " gave ",
                                                   first.world_size()));
  }
  if (const auto rival = workers.find(worker.rank()); rival != workers.end()) {
    return absl::AlreadyExistsError(
        absl::StrCat("a worker on ", daemons.at(rival->second.daemon())->host(), " is already ",
                     Rank{worker.rank()}, "; check RANK, or give each run its own GRADKV_JOB"));
  }
  return absl::OkStatus();
}

}  // namespace

void ShareOut(const Daemons& daemons, peer::View& view) {
  double fastest = 1;
  for (const auto& [id, info] : daemons) fastest = std::max(fastest, info->nic_bits_per_second());
  const auto speed = [fastest](const v1::DaemonInfo& info) {
    return info.nic_bits_per_second() > 0 ? info.nic_bits_per_second() : fastest;
  };
  Daemons idle = daemons;
  std::erase_if(idle, [](const auto& entry) { return entry.second->never_helps(); });
  std::vector<double> worker_speeds;
  std::vector<double> helper_speeds;
  for (const peer::View::Host& host : view.hosts()) {
    idle.erase(host.daemon().id());
    worker_speeds.push_back(speed(host.daemon()));
  }
  for (const auto& [id, info] : idle) helper_speeds.push_back(speed(*info));

  const std::vector<double> shares = OwnerShares(worker_speeds, helper_speeds);
  auto share = shares.begin();
  for (peer::View::Host& host : *view.mutable_hosts()) host.set_share(*share++);
  for (const auto& [id, info] : idle) {
    // A helper with nothing to sum stays out, so that losing it does not end the job.
    if (const double owned = *share++; owned > 0) {
      peer::View::Host& host = *view.add_hosts();
      *host.mutable_daemon() = *info;
      host.set_share(owned);
    }
  }
}

namespace {

peer::View FormView(const peer::JobRecord& record, const Workers& workers, const Daemons& daemons,
                    size_t chunk_bytes, absl::Time now) {
  peer::View view;
  view.set_job(record.name());
  view.set_number(1);
  view.set_chunk_bytes(chunk_bytes);
  view.set_inherits(KeptIncarnation(record));
  view.set_keep(view.inherits() != 0);
  // The clock keeps incarnations apart after the record was removed or the coordinator restarted.
  view.set_incarnation(
      std::max({static_cast<uint64_t>(absl::ToUnixNanos(now)), record.view().incarnation() + 1,
                view.inherits() + 1, record.dropped() + 1}));
  absl::flat_hash_map<uint64_t, peer::View::Host*> hosts;
  for (const auto& [rank, worker] : workers) {
    peer::View::Host*& host = hosts[worker.daemon()];
    if (host == nullptr) {
      host = view.add_hosts();
      *host->mutable_daemon() = *daemons.at(worker.daemon());
    }
    *host->add_workers() = worker;
    if (worker.keep()) view.set_keep(true);
  }
  ShareOut(daemons, view);
  return view;
}

bool CanStart(const peer::JobRecord& record, const Workers& workers, const Daemons& daemons) {
  return !workers.empty() && std::ssize(workers) == workers.begin()->second.world_size() &&
         !IsRunning(record) && !record.has_elastic() &&
         std::ranges::all_of(workers, [&](const auto& entry) {
           return CheckKept(record, daemons, entry.second.daemon()).ok();
         });
}

// The daemons that inherit the kept keys say so themselves once they have started the run.
void MarkRunning(peer::JobRecord& record) {
  for (const peer::View::Host& host : record.view().hosts()) {
    if (host.workers().empty()) continue;
    Holder& holder = *record.add_holders();
    holder.set_daemon(host.daemon().id());
    holder.set_incarnation(record.view().incarnation());
    holder.set_running(true);
  }
}

}  // namespace

Daemons ById(std::span<const v1::DaemonInfo> daemons) {
  Daemons by_id;
  for (const v1::DaemonInfo& info : daemons) by_id[info.id()] = &info;
  return by_id;
}

Amendment Amend(const peer::JobRecord& record, std::span<const v1::DaemonInfo> daemons,
                const Standing& standing, absl::Time now) {
  const Daemons live = ById(daemons);
  Amendment result{.record = record};
  if (!live.contains(standing.daemon)) return result;
  const auto stands = [&](const auto& entry) {
    return entry.daemon() != standing.daemon && live.contains(entry.daemon());
  };

  peer::JobRecord& next = result.record;
  next.clear_holders();
  for (const Holder& holder : record.holders()) {
    // Kept keys are remembered while their daemon is away, so that no run silently starts without.
    const bool remembered = !live.contains(holder.daemon()) && !holder.running() &&
                            !IsObsolete(record, holder.incarnation());
    if (stands(holder) || remembered) *next.add_holders() = holder;
  }
  next.mutable_holders()->Add(standing.holding.begin(), standing.holding.end());
  if (standing.drop && !IsRunning(next)) {
    next.set_dropped(std::max(next.dropped(), KeptIncarnation(next)));
  }

  Workers workers;
  for (const peer::Worker& worker : record.waiting()) {
    if (stands(worker)) workers[worker.rank()] = worker;
  }
  for (const peer::Worker& worker : standing.waiting) {
    absl::Status status = CheckKept(next, live, standing.daemon);
    if (record.has_elastic() && !record.elastic().has_ending()) {
      status = absl::FailedPreconditionError(
          "it is an elastic job; connect with elastic, give this run its own GRADKV_JOB, or "
          "`gradkv drop` it once it has no workers");
    }
    status.Update(CheckFits(worker, workers, live));
    status.Update(CheckHomes(next, workers, worker));
    if (status.ok()) {
      workers[worker.rank()] = worker;
    } else {
      result.refused.emplace_back(worker.session(), std::move(status));
    }
  }

  next.clear_waiting();
  if (CanStart(next, workers, live)) {
    *next.mutable_view() = FormView(next, workers, live, standing.chunk_bytes, now);
    MarkRunning(next);
  } else {
    for (const auto& [rank, worker] : workers) *next.add_waiting() = worker;
  }
  std::sort(next.mutable_holders()->begin(), next.mutable_holders()->end(),
            [](const Holder& a, const Holder& b) {
              return std::tuple(a.daemon(), a.incarnation()) <
                     std::tuple(b.daemon(), b.incarnation());
            });
  return result;
}

bool IsObsolete(const peer::JobRecord& record, uint64_t incarnation) {
  return incarnation <= std::max(record.dropped(), record.view().inherits());
}

bool IsRunning(const peer::JobRecord& record) {
  return std::ranges::any_of(record.holders(), &Holder::running);
}

std::string DescribeWait(const peer::JobRecord& record) {
  std::string text;
  if (!record.waiting().empty()) {
    std::set<int> present;
    for (const peer::Worker& worker : record.waiting()) present.insert(worker.rank());
    const int world_size = record.waiting(0).world_size();
    std::vector<Rank> missing;
    for (int rank = 0; rank < world_size; ++rank) {
      if (!present.contains(rank)) missing.push_back(Rank{rank});
    }
    if (!missing.empty())
      text = absl::StrCat("of ", world_size, " ranks, missing ", ListRanks(missing));
  }
  if (IsRunning(record)) {
    absl::StrAppend(&text, text.empty() ? "" : "; ",
                    "a run with this name has not ended (give each run its own GRADKV_JOB)");
  }
  return text.empty() ? "the coordinator has not answered" : text;
}

}  // namespace gradkv
