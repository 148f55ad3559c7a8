#include "server/protocol/chunk_window.h"

#include <algorithm>

namespace gradkv {
namespace {

constexpr double kLeastWindow = 1 << 20;
constexpr double kMostWindow = 256 << 20;

// Long enough that a thread may wait its turn for a CPU, and short of what switches can queue.
constexpr absl::Duration kWantedCycle = absl::Milliseconds(20);

// An owner should receive one chunk while it returns another, and have one to spare. With many
// hosts it needs more, since each sum waits for the slowest of that many flows.
size_t LeastChunks(size_t owners) { return owners * std::max<size_t>(3, owners / 2); }

}  // namespace

ChunkWindow::ChunkWindow(size_t owners) : owners_(owners), bytes_(kLeastWindow) {}

size_t ChunkWindow::Chunks(size_t chunk_bytes) const {
  return std::max(LeastChunks(owners_),
                  static_cast<size_t>(bytes_) / std::max<size_t>(chunk_bytes, 1));
}

void ChunkWindow::OnCycle(absl::Duration cycle) {
  if (cycle <= absl::ZeroDuration()) return;
  shortest_cycle_ = bytes_ > kLeastWindow ? std::min(shortest_cycle_, cycle) : cycle;
  // A long cycle of a small window may be a slow link's. That of a large one is the distance.
  const double headroom = bytes_ > 8 * kLeastWindow ? 2 : 1.25;
  const double factor =
      absl::FDivDuration(std::max(kWantedCycle, headroom * shortest_cycle_), cycle);
  bytes_ = std::clamp(bytes_ * std::clamp(factor, 0.75, 2.0), kLeastWindow, kMostWindow);
}

}  // namespace gradkv
