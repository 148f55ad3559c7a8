#include "server/protocol/view.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/protocol/wording.h"

namespace gradkv {
namespace {

// Up to here a hub would save few messages, and add a hop.
constexpr int kMostHostsWithoutHub = 4;

// What a NIC of 400 Mbit/s carries in about a millisecond. Smaller chunks would cost more CPU than
// they save time.
constexpr size_t kSlowLinkChunkBytes = size_t{64} << 10;
constexpr double kSlowLinkBitsPerSecond = 4e8;

bool Speaks(const peer::View& proto, uint32_t protocol) {
  return std::ranges::all_of(
      proto.hosts(), [protocol](const auto& host) { return host.daemon().protocol() >= protocol; });
}

// A daemon takes no new link for an afterlife that is ending, so all are dialled at its start.
bool HasHub(const peer::View& proto) {
  return proto.hosts_size() > kMostHostsWithoutHub && !proto.afterlife() && Speaks(proto, 1);
}

size_t PlainChunkBytes(const peer::View& proto) {
  size_t bytes = proto.chunk_bytes();
  if (proto.hosts_size() == 1 || !Speaks(proto, 1)) return bytes;
  for (const peer::View::Host& host : proto.hosts()) {
    const double times = host.daemon().nic_bits_per_second() / kSlowLinkBitsPerSecond;
    if (!(times > 0) || times * kSlowLinkChunkBytes > kMaxChunkBytes) continue;
    bytes = std::min(bytes, std::max<size_t>(1, static_cast<size_t>(times)) * kSlowLinkChunkBytes);
  }
  return bytes;
}

}  // namespace

absl::StatusOr<View> View::Parse(peer::View proto) {
  const auto malformed = [&proto](std::string_view why) {
    return absl::InvalidArgumentError(
        absl::StrCat("the view of job ", Quote(proto.job()), " is malformed: ", why));
  };
  if (proto.chunk_bytes() == 0 || proto.chunk_bytes() % 8 != 0 ||
      proto.chunk_bytes() > kMaxChunkBytes) {
    return malformed("its chunk size");
  }
  constexpr HostId kNobody{UINT32_MAX};
  View view;
  for (const peer::View::Host& host : proto.hosts()) {
    view.host_of_.resize(view.host_of_.size() + host.workers_size(), kNobody);
  }
  for (const peer::View::Host& host : proto.hosts()) {
    const auto id = static_cast<HostId>(view.hosts_.size());
    std::vector<Rank>& ranks = view.ranks_on_.emplace_back();
    for (const peer::Worker& worker : host.workers()) {
      const Rank rank{worker.rank()};
      if (!view.Contains(rank) || view.HostOf(rank) != kNobody) return malformed("its ranks");
      view.host_of_[worker.rank()] = id;
      ranks.push_back(rank);
    }
    if (!std::ranges::is_sorted(ranks)) return malformed("the order of its ranks");
    if (!ranks.empty() && view.worker_host_count_++ != Number(id)) {
      return malformed("the order of its hosts");
    }
    if (!(host.share() >= 0)) return malformed("a share");
    view.hosts_.push_back(id);
    view.shares_.push_back(host.share());
  }
  if (view.world_size() == 0) return malformed("it has no workers");
  if (std::abs(std::accumulate(view.shares_.begin(), view.shares_.end(), -1.0)) > 1e-6) {
    return malformed("its shares");
  }
  view.has_hub_ = HasHub(proto);
  view.plain_cut_ = {PlainChunkBytes(proto), Speaks(proto, 1)};
  view.proto_ = std::move(proto);
  return view;
}

std::optional<HostId> View::FindDaemon(uint64_t daemon) const {
  for (const HostId id : hosts_) {
    if (host(id).daemon().id() == daemon) return id;
  }
  return std::nullopt;
}

size_t View::owner_count() const {
  return std::ranges::count_if(shares_, [](double share) { return share > 0; });
}

int View::PlaceOnHost(Rank rank) const {
  const std::span<const Rank> ranks = RanksOn(HostOf(rank));
  return static_cast<int>(std::ranges::lower_bound(ranks, rank) - ranks.begin());
}

std::string View::Describe(Rank rank) const {
  return absl::StrCat(rank, " (host ", host(HostOf(rank)).daemon().host(), ")");
}

std::string View::Describe(HostId id) const {
  const v1::DaemonInfo& daemon = host(id).daemon();
  const bool helper = RanksOn(id).empty();
  std::string text = absl::StrCat(helper ? "the helper" : "the", " daemon on ", daemon.host());
  if (!daemon.address().empty()) absl::StrAppend(&text, " (", daemon.address(), ")");
  // An elastic job's ranks do not last.
  if (!helper && !elastic()) absl::StrAppend(&text, " with ", ListRanks(RanksOn(id)));
  return text;
}

}  // namespace gradkv
