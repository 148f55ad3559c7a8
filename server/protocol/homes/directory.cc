#include "server/protocol/homes/directory.h"

#include <algorithm>
#include <cstdint>
#include <functional>

#include "absl/crc/crc32c.h"

namespace gradkv {
namespace {

uint64_t Score(uint64_t daemon, uint64_t shard) {
  uint64_t bits = daemon + 1;
  for (int round = 0; round < 3; ++round) {
    bits = (bits + shard) * 0x9e3779b97f4a7c15;
    bits ^= bits >> 29;
  }
  return bits;
}

size_t ShardOfKey(std::string_view name) {
  return static_cast<uint32_t>(absl::ComputeCrc32c(name)) % kShards;
}

}  // namespace

Directory::Directory(const View& view) : homes_(view.worker_hosts()) {
  while (homes_.size() > 1 && view.host(homes_.back()).leaving()) {
    homes_ = homes_.first(homes_.size() - 1);
  }
  placements_.assign(view.elastic() && homes_.size() > 1 ? 2 : 1, {.homes = homes_.size()});
  std::vector<HostId> best(placements_.size());
  for (size_t shard = 0; shard < kShards; ++shard) {
    const auto score = [&](HostId host) { return Score(view.host(host).daemon().id(), shard); };
    std::ranges::partial_sort_copy(homes_, best, std::greater(), score, score);
    for (size_t i = 0; i < best.size(); ++i) placements_[i].home_of[shard] = Number(best[i]);
  }
}

HostId Directory::HomeOfKey(std::string_view name) const { return HomeOfShard(ShardOfKey(name)); }

PartSet Directory::ShardsAt(HostId home) const {
  PartSet shards;
  for (size_t shard = 0; shard < kShards; ++shard) shards[shard] = HomeOfShard(shard) == home;
  return shards;
}

std::vector<HostId> Directory::HoldersOf(std::string_view name, const KeyDefinition& key,
                                         size_t part) const {
  if (key.replicated()) return {homes_.begin(), homes_.end()};
  const size_t shard = key.table ? part : ShardOfKey(name);
  std::vector<HostId> holders;
  holders.reserve(placements_.size());
  for (const Placement& copy : placements_) holders.push_back(HostId{copy.home_of[shard]});
  return holders;
}

PartSet Directory::PartsOn(HostId host, std::string_view name, const KeyDefinition& key) const {
  PartSet parts;
  for (size_t part = 0; part < (key.table ? kShards : 1); ++part) {
    parts[part] = std::ranges::count(HoldersOf(name, key, part), host) > 0;
  }
  return parts;
}

}  // namespace gradkv
