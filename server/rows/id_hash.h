#ifndef GRADKV_SERVER_ROWS_ID_HASH_H_
#define GRADKV_SERVER_ROWS_ID_HASH_H_

// Checkpoints depend on all of this, so it cannot change.

#include <cstddef>
#include <cstdint>

namespace gradkv {

// SplitMix64's increment, and its output function, which is a bijection.
inline constexpr uint64_t kGoldenGamma = 0x9e3779b97f4a7c15;
constexpr uint64_t MixBits(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

constexpr uint64_t HashOfId(int64_t id) {
  return MixBits(static_cast<uint64_t>(id) + kGoldenGamma);
}

inline constexpr int kShardBits = 8;
constexpr size_t ShardOfHash(uint64_t hash) { return hash >> (64 - kShardBits); }

}  // namespace gradkv

#endif  // GRADKV_SERVER_ROWS_ID_HASH_H_
