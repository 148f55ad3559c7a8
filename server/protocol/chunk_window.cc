#include "server/protocol/chunk_window.h"

#include <algorithm>

namespace gradkv {
namespace {

constexpr double kLeastWindow = 1 << 20;
constexpr double kMostWindow = 256 << 20;

// Long enough that a thread may wait its turn for a CPU, and short of what switches can queue.
constexpr absl::Duration kWantedCycle = absl::Milliseconds(20);

// So that every owner receives one chunk while it returns another.
constexpr size_t kLeastChunksPerOwner = 2;

}  // namespace

ChunkWindow::ChunkWindow(size_t owners) : owners_(owners), bytes_(kLeastWindow) {}

size_t ChunkWindow::Chunks(size_t chunk_bytes) const {
  return std::max(kLeastChunksPerOwner * owners_,
                  static_cast<size_t>(bytes_) / std::max<size_t>(chunk_bytes, 1));
}

void ChunkWindow::OnCycle(absl::Duration cycle) {
  if (cycle <= absl::ZeroDuration()) return;
  shortest_cycle_ = bytes_ > kLeastWindow ? std::min(shortest_cycle_, cycle) : cycle;
  const double factor = absl::FDivDuration(std::max(kWantedCycle, 1.25 * shortest_cycle_), cycle);
  bytes_ = std::clamp(bytes_ * std::clamp(factor, 0.75, 2.0), kLeastWindow, kMostWindow);
}

}  // namespace gradkv
