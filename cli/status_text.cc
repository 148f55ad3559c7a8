#include "cli/status_text.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "cli/text.h"
#include "proto/convert.h"

namespace gradkv::cli {
namespace {

constexpr size_t kMostAbsentees = 8;

// A job as one daemon sees it.
struct Part {
  const v1::DaemonInfo* daemon;
  const v1::JobStatus* job;
};

// One call's waits on all daemons.
struct ClusterWait {
  std::string call;
  double seconds = 0;
  std::set<int> ranks;
  std::map<int, v1::Wait::Absentee> absentees;
  std::set<std::string> silent_hosts;
};

std::vector<ClusterWait> LongestWaitsFirst(const std::vector<Part>& parts) {
  std::vector<ClusterWait> waits;
  for (const Part& part : parts) {
    for (const v1::Wait& wait : part.job->waits()) {
      auto all = std::ranges::find(waits, wait.call(), &ClusterWait::call);
      if (all == waits.end()) all = waits.insert(all, {.call = wait.call()});
      all->seconds = std::max(all->seconds, wait.seconds());
      all->ranks.insert(wait.ranks().begin(), wait.ranks().end());
      all->silent_hosts.insert(wait.silent_hosts().begin(), wait.silent_hosts().end());
      for (const auto& absentee : wait.absentees()) all->absentees[absentee.rank()] = absentee;
    }
  }
  // The daemons answer at different times, and a rank may have come in between.
  for (ClusterWait& wait : waits) {
    for (const int rank : wait.ranks) wait.absentees.erase(rank);
  }
  std::ranges::stable_sort(waits, std::greater(), &ClusterWait::seconds);
  return waits;
}

// "ranks 0-3, 6 and a reader"
std::string DescribeRanks(std::set<int> ranks) {
  const bool reader = ranks.erase(-1) > 0;
  if (ranks.empty()) return reader ? "a reader" : "no ranks";
  std::vector<std::string> runs;
  for (const int first : ranks) {
    if (ranks.contains(first - 1)) continue;
    int last = first;
    while (ranks.contains(last + 1)) ++last;
    runs.push_back(last == first ? absl::StrCat(first) : absl::StrCat(first, "-", last));
  }
  return absl::StrCat(ranks.size() == 1 ? "rank " : "ranks ", absl::StrJoin(runs, ", "),
                      reader ? " and a reader" : "");
}

std::string DescribeAbsentee(const v1::Wait::Absentee& absentee) {
  std::string text = absl::StrCat("rank ", absentee.rank());
  if (!absentee.host().empty()) absl::StrAppend(&text, " on ", absentee.host());
  if (absentee.last_call().empty()) return text;
  return absl::StrFormat("%s, whose last call was %s, %.1f s ago", text, absentee.last_call(),
                         absentee.seconds_since());
}

// Of a Traffic or a JobStatus. The bound holds in each direction.
std::string DescribeRates(const auto& rates, const v1::DaemonInfo& daemon) {
  const double out = rates.send_bits_per_second();
  const double in = rates.receive_bits_per_second();
  const std::string text =
      absl::StrCat(FormatRoughSpeed(out), " out, ", FormatRoughSpeed(in), " in");
  const double bound = daemon.nic_bits_per_second();
  if (bound <= 0) return text + "; no --nic-speed to compare with";
  return absl::StrFormat("%s; %.0f%% and %.0f%% of %s", text, 100 * out / bound, 100 * in / bound,
                         FormatBitsPerSecond(bound));
}

std::string DescribeKey(const v1::KeyInfo& key) {
  const absl::StatusOr<TensorSpec> spec = FromProto(key.tensor());
  return absl::StrCat("\"", key.key(), "\" ", key.has_table() ? "rows of " : "",
                      spec.ok() ? spec->ToString() : "of a type that this release lacks",
                      key.round() > 0 ? absl::StrCat(", round ", key.round()) : "");
}

std::string DescribeState(const v1::JobStatus& job) {
  return absl::StrCat(
      absl::AsciiStrToLower(absl::StripPrefix(v1::JobStatus::State_Name(job.state()), "STATE_")),
      job.detail().empty() ? "" : ": ", job.detail());
}

std::string WithSpeed(const v1::DaemonInfo& daemon) {
  if (daemon.nic_bits_per_second() <= 0) return NameOf(daemon);
  return absl::StrCat(NameOf(daemon), ", ", FormatBitsPerSecond(daemon.nic_bits_per_second()));
}

class StatusPage {
 public:
  explicit StatusPage(const v1::StatusReply& status) : status_(status), replies_{&status} {
    for (const v1::StatusReply& other : status.others()) replies_.push_back(&other);
  }

  std::string Write() && {
    AddDaemon();
    AddCluster();
    AddJobs();
    return std::move(text_);
  }

 private:
  void Row(std::string_view label, const auto&... words) {
    absl::StrAppendFormat(&text_, "%-14s%s\n", label, Printable(absl::StrCat(words...)));
  }

  void AddDaemon() {
    Row("daemon", WithSpeed(status_.self()));
    Row("local reduce", status_.local_reduce());
    Row("memory", FormatBytes(status_.memory_reserved()), " reserved of ",
        FormatBytes(status_.memory_limit()));
    if (!status_.self().version().empty()) Row("version", status_.self().version());
    if (!status_.security().empty()) Row("security", status_.security());
    if (const v1::Limits& limits = status_.limits(); status_.has_limits()) {
      Row("connections", status_.connections(), " of ", limits.connections());
      Row("limits", limits.jobs(), " jobs, ", limits.keys(), " keys in each, tensors of ",
          FormatBytes(limits.tensor_bytes()));
    }
  }

  void AddCluster() {
    if (!status_.coordinator().empty()) {
      Row(absl::StrContains(status_.coordinator(), "://") ? "etcd" : "coordinator",
          status_.coordinator(), status_.coordinator_error().empty() ? "" : ", out of reach: ",
          status_.coordinator_error());
    }
    Row("daemons", status_.daemons_size());
    for (const v1::DaemonInfo& daemon : status_.daemons()) {
      Row("", WithSpeed(daemon), daemon.id() == status_.self().id() ? " (this one)" : "");
    }
    std::string_view label = "throughput";
    for (const v1::StatusReply* reply : replies_) {
      if (!reply->has_traffic() || reply->self().address().empty()) continue;
      Row(std::exchange(label, ""), NameOf(reply->self()), ": ",
          DescribeRates(reply->traffic(), reply->self()));
    }
    label = "no answer";
    for (const v1::StatusReply& other : status_.others()) {
      if (!other.has_error()) continue;
      Row(std::exchange(label, ""), NameOf(other.self()), ": ", other.error().message());
    }
  }

  void AddJobs() {
    std::map<std::string, std::vector<Part>> jobs;
    for (const v1::StatusReply* reply : replies_) {
      for (const v1::JobStatus& job : reply->jobs()) {
        if (reply != &status_) jobs[job.name()].push_back({&reply->self(), &job});
      }
    }
    Row("jobs", status_.jobs_size());
    for (const v1::JobStatus& job : status_.jobs()) {
      std::vector<Part> parts = {{&status_.self(), &job}};
      if (const auto others = jobs.extract(job.name())) {
        parts.insert(parts.end(), others.mapped().begin(), others.mapped().end());
      }
      AddJob(parts);
    }
    for (const auto& [name, parts] : jobs) AddJob(parts);
  }

  void AddJob(const std::vector<Part>& parts) {
    const v1::JobStatus& job = *parts[0].job;
    const bool here = parts[0].daemon == &status_.self();
    absl::StrAppend(&text_, "\n", here ? "" : "on other daemons: ", "job \"", Printable(job.name()),
                    job.elastic() ? "\", elastic\n" : "\"\n");
    Row("  state", DescribeState(job));
    if (job.elastic()) {
      Row("  view", job.view());
      Row("  steps", job.steps(), " committed");
    }
    Row("  world size", job.world_size());
    if (here) {
      Row("  ranks here",
          job.local_ranks().empty() ? "none" : absl::StrJoin(job.local_ranks(), ", "));
      Row("  sums here", absl::StrFormat("%.3g%% of each tensor", 100 * job.owned_share()));
    }
    Row("  keys", job.keys());
    Row("  rounds", job.rounds());
    if (here) {
      Row("  network", FormatBytes(job.bytes_sent()), " sent, ", FormatBytes(job.bytes_received()),
          " received");
    }
    if (!here || parts.size() > 1) AddHosts(parts);
    // A helper has no keys.
    AddKeys(*std::ranges::max(parts, {}, [](const Part& part) { return part.job->keys(); }).job);
    for (const ClusterWait& wait : LongestWaitsFirst(parts)) AddWait(wait);
  }

  void AddHosts(const std::vector<Part>& parts) {
    std::string_view label = "  hosts";
    for (const auto& [daemon, job] : parts) {
      Row(std::exchange(label, ""), NameOf(*daemon), ": ",
          DescribeRanks({job->local_ranks().begin(), job->local_ranks().end()}),
          absl::StrFormat(", sums %.3g%%", 100 * job->owned_share()),
          job->state() == parts[0].job->state() ? "" : ", " + DescribeState(*job));
      if (job->state() == v1::JobStatus::STATE_RUNNING && !daemon->version().empty()) {
        Row("", "  ", DescribeRates(*job, *daemon));
      }
    }
  }

  void AddKeys(const v1::JobStatus& job) {
    std::string_view label = "  first keys";
    for (const v1::KeyInfo& key : job.first_keys()) Row(std::exchange(label, ""), DescribeKey(key));
    if (!job.first_keys().empty() && std::cmp_less(job.first_keys_size(), job.keys())) {
      Row("", "and ", job.keys() - job.first_keys_size(), " more; --keys lists them");
    }
  }

  void AddWait(const ClusterWait& wait) {
    Row("  waiting", DescribeRanks(wait.ranks), " in ", wait.call,
        absl::StrFormat(" (%.1f s so far)", wait.seconds));
    std::set<int> rest;
    for (size_t listed = 0; const auto& [rank, absentee] : wait.absentees) {
      if (listed++ < kMostAbsentees) {
        Row("", "  for ", DescribeAbsentee(absentee));
      } else {
        rest.insert(rank);
      }
    }
    if (!rest.empty()) Row("", "  for ", DescribeRanks(rest));
    for (const std::string& host : wait.silent_hosts) {
      Row("", "  perhaps for ", host, ", whose daemon does not answer");
    }
    if (wait.absentees.empty() && wait.silent_hosts.empty()) Row("", "  for data or the daemons");
  }

  const v1::StatusReply& status_;
  std::vector<const v1::StatusReply*> replies_;
  std::string text_;
};

}  // namespace

std::string StatusAsText(const v1::StatusReply& status) { return StatusPage(status).Write(); }

std::string NameOf(const v1::DaemonInfo& daemon) {
  return absl::StrCat(daemon.host(), daemon.address().empty() ? "" : " at ", daemon.address());
}

}  // namespace gradkv::cli
