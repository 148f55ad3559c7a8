#include "server/protocol/ownership.h"

#include <algorithm>
#include <cstdint>
#include <numeric>

namespace gradkv {
namespace {

// A tensor of a few chunks is cut finer, so that all owners take part, but not below this size,
// where a message's own cost begins to show.
constexpr size_t kFinestCut = size_t{32} << 10;
constexpr size_t kChunksPerOwner = 4;
constexpr size_t kEnoughToOverlap = 16;

size_t DivideUp(size_t a, size_t b) { return (a + b - 1) / b; }

double Sum(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

// In [0, 1), and the same in every process, which Abseil's and the standard hash are not.
double HashToUnit(std::string_view name) {
  uint64_t hash = 0;
  for (const char c : name) {
    hash = (hash + static_cast<unsigned char>(c) + 1) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 29;
  }
  return static_cast<double>((hash * 0x9e3779b97f4a7c15) >> 11) * 0x1p-53;
}

size_t Lead(std::span<const double> shares, std::string_view name) {
  double left = HashToUnit(name);
  size_t lead = 0;
  for (size_t host = 0; host < shares.size() && left >= 0; ++host) {
    if (shares[host] > 0) lead = host;
    left -= shares[host];
  }
  return lead;
}

}  // namespace

std::vector<double> OwnerShares(std::span<const double> worker_hosts,
                                std::span<const double> helpers) {
  const auto n = static_cast<double>(worker_hosts.size());
  std::vector<double> shares;
  if (worker_hosts.size() <= 2) {
    shares.assign(worker_hosts.size(), 1 / n);
    shares.resize(worker_hosts.size() + helpers.size());
    return shares;
  }
  // Time is in units of what the slowest worker host needs to move the tensor once. What a daemon
  // can own grows linearly with it, so the time at which all that adds up to 1 has a closed form.
  const double slowest = std::ranges::min(worker_hosts);
  const double growth = (Sum(worker_hosts) / (n - 2) + Sum(helpers) / n) / slowest;
  const double time = std::max(1.0, (1 + n / (n - 2)) / growth);
  for (const double speed : worker_hosts)
    shares.push_back((time * (speed / slowest) - 1) / (n - 2));
  for (const double speed : helpers) shares.push_back(time * (speed / slowest) / n);
  const double total = Sum(shares);
  for (double& share : shares) share /= total;
  return shares;
}

ChunkLayout::ChunkLayout(std::span<const double> shares, std::string_view name, size_t bytes,
                         Cut cut)
    : bytes_(bytes) {
  const size_t owners = std::ranges::count_if(shares, [](double share) { return share > 0; });
  size_t wanted = kChunksPerOwner * owners;
  if (cut.sparing) wanted = std::min(wanted, std::max(owners, kEnoughToOverlap));
  size_t count =
      std::max({size_t{1}, DivideUp(bytes, cut.most_bytes), std::min(bytes / kFinestCut, wanted)});
  if (count > owners) count = DivideUp(count, owners) * owners;  // Equal shares, equal bytes.
  stride_ = std::max<size_t>(8, DivideUp(DivideUp(bytes, count), 8) * 8);
  count = std::max<size_t>(1, DivideUp(bytes, stride_));

  // Each chunk goes to the host that is furthest behind its share.
  const size_t lead = Lead(shares, name);
  std::vector<double> behind(shares.begin(), shares.end());
  owners_.reserve(count);
  for (size_t next = lead; owners_.size() < count;) {
    owners_.push_back(static_cast<HostId>(next));
    behind[next] -= 1;
    next = lead;
    for (size_t host = 0; host < shares.size(); ++host) behind[host] += shares[host];
    for (size_t turn = 1; turn < shares.size(); ++turn) {
      const size_t host = (lead + turn) % shares.size();
      if (behind[host] > behind[next]) next = host;
    }
  }
}

size_t ChunkLayout::size(size_t chunk) const { return std::min(stride_, bytes_ - offset(chunk)); }

size_t ChunkLayout::BytesOwnedBy(HostId host) const {
  size_t total = 0;
  for (size_t chunk = 0; chunk < count(); ++chunk) {
    if (owners_[chunk] == host) total += size(chunk);
  }
  return total;
}

}  // namespace gradkv
