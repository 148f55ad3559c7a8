#ifndef GRADKV_SERVER_CLUSTER_PACING_H_
#define GRADKV_SERVER_CLUSTER_PACING_H_

// A job begins, changes its view and ends with one swap of its record by each daemon. If all tried
// at once and all heard of every swap, that would take n² swaps, and n² or more states.

#include <algorithm>
#include <cstddef>

#include "absl/time/time.h"

namespace gradkv {

// Clusters up to this size never wait.
inline constexpr size_t kMostUnpacedDaemons = 4;

inline absl::Duration TimeBetweenAnnouncements(size_t daemons) {
  return daemons <= kMostUnpacedDaemons ? absl::ZeroDuration() : daemons * absl::Milliseconds(1);
}

// The most that a daemon waits for when `swaps` in a row have not made a record as it wants it.
// They come in pairs, since the first after a pause often only fetches the latest revision.
inline absl::Duration LongestPauseAfter(int swaps, size_t daemons) {
  if (daemons <= kMostUnpacedDaemons || swaps % 2 != 0) return absl::ZeroDuration();
  return std::min<size_t>(size_t{4} << std::min(swaps, 16), 4 * daemons) * absl::Milliseconds(1);
}

}  // namespace gradkv

#endif  // GRADKV_SERVER_CLUSTER_PACING_H_
