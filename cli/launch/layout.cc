#include "cli/launch/layout.h"

#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "cli/text.h"
#include "tensor/status_macros.h"

namespace gradkv::cli {
namespace {

constexpr int kMostHostsHere = 256;
constexpr int kMostWorkersHere = 1024;

absl::Status Invalid(const auto&... text) {
  return absl::InvalidArgumentError(absl::StrCat(text...));
}

// Every host that --hosts and --workers describe.
absl::StatusOr<Layout> AllHosts(const LayoutFlags& flags) {
  const std::vector<std::string_view> counts = absl::StrSplit(flags.workers, ',');
  const size_t hosts = flags.hosts.value_or(counts.size());
  if (counts.size() != 1 && counts.size() != hosts) {
    return Invalid("--workers lists ", counts.size(), " hosts, but --hosts is ", hosts);
  }
  Layout layout;
  for (size_t host = 0; host < hosts; ++host) {
    const absl::StatusOr<int> workers =
        ParseInteger(counts[host % counts.size()], 0, kMostWorkersHere);
    if (!workers.ok()) return Invalid("--workers: ", workers.status().message());
    layout.hosts.push_back({.first_rank = layout.world_size, .workers = *workers});
    layout.world_size += *workers;
    if (layout.world_size > kMostRanks) {
      return Invalid("a job has at most ", kMostRanks, " workers");
    }
  }
  return layout;
}

}  // namespace

absl::StatusOr<Layout> Layout::ForTrial(const LayoutFlags& flags) {
  if (flags.host_rank || flags.world_size || flags.first_rank) {
    return Invalid("--host-rank, --world-size and --first-rank need --coordinator or --etcd");
  }
  GRADKV_ASSIGN_OR_RETURN(Layout layout, AllHosts(flags));
  if (layout.world_size == 0) return Invalid("--workers: a job needs at least one worker");
  if (layout.hosts.size() > kMostHostsHere || layout.world_size > kMostWorkersHere) {
    return Invalid("a trial cluster has at most ", kMostHostsHere, " hosts and ", kMostWorkersHere,
                   " workers");
  }
  return layout;
}

absl::StatusOr<Layout> Layout::ForOneHostOfCluster(const LayoutFlags& flags) {
  GRADKV_ASSIGN_OR_RETURN(Layout layout, AllHosts(flags));
  const int hosts = static_cast<int>(layout.hosts.size());
  Host host = layout.hosts.front();
  if (flags.host_rank && (flags.hosts || hosts > 1) && !flags.world_size && !flags.first_rank) {
    if (*flags.host_rank >= hosts) {
      return Invalid("--host-rank counts from 0, so it must be below the ", hosts, " hosts");
    }
    host = layout.hosts[*flags.host_rank];
  } else if (flags.world_size && flags.first_rank && !flags.hosts && !flags.host_rank &&
             hosts == 1) {
    host.first_rank = *flags.first_rank;
    layout.world_size = *flags.world_size;
    if (host.first_rank + host.workers > layout.world_size) {
      return Invalid("--first-rank ", host.first_rank, " and --workers ", host.workers,
                     " do not fit in --world-size ", layout.world_size);
    }
  } else {
    return Invalid(
        "with --coordinator or --etcd, give either --hosts and --host-rank, or --world-size and "
        "--first-rank");
  }
  if (host.workers == 0) {
    return Invalid("this host has no workers; for a helper, run `gradkv serve --coordinator`");
  }
  layout.hosts = {host};
  return layout;
}

absl::StatusOr<Layout> Layout::ForOneElasticHost(const LayoutFlags& flags) {
  const bool placed = flags.hosts || flags.host_rank || flags.world_size || flags.first_rank;
  return placed || absl::StrContains(flags.workers, ',') ? ForOneHostOfCluster(flags)
                                                         : ForTrial(flags);
}

}  // namespace gradkv::cli
