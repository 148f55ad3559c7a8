#include "server/protocol/homes/directory.h"

#include <algorithm>
#include <cstdint>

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

}  // namespace

Directory::Directory(const View& view) : view_(view), placement_{.homes = homes().size()} {
  for (size_t shard = 0; shard < kShards; ++shard) {
    placement_.home_of[shard] = Number(std::ranges::max(
        homes(), {}, [&](HostId host) { return Score(view.host(host).daemon().id(), shard); }));
  }
}

HostId Directory::HomeOfKey(std::string_view name) const {
  return HomeOfShard(static_cast<uint32_t>(absl::ComputeCrc32c(name)) % kShards);
}

}  // namespace gradkv
