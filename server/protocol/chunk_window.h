#ifndef GRADKV_SERVER_PROTOCOL_CHUNK_WINDOW_H_
#define GRADKV_SERVER_PROTOCOL_CHUNK_WINDOW_H_

#include <cstddef>

#include "absl/time/time.h"

namespace gradkv {

// How far an exchange may run ahead of its oldest chunk that has no total yet.
//
// A host that sent all its partials at once would fill the queues of the network. TCP's flows then
// advance unevenly, each sum waits for the slowest, and links idle at the end. So the window
// follows what the links carry in a short time, or in up to two round trips if those are long.
// Each exchange has the window to itself, so none ever waits for another.
class ChunkWindow {
 public:
  explicit ChunkWindow(size_t owners);

  size_t Chunks(size_t chunk_bytes) const;

  // From sending a chunk behind a full window until it and all before it had their totals.
  void OnCycle(absl::Duration cycle);

 private:
  const size_t owners_;
  double bytes_;
  absl::Duration shortest_cycle_;  // Since the window was last at its least.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_CHUNK_WINDOW_H_
