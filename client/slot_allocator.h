#ifndef GRADKV_CLIENT_SLOT_ALLOCATOR_H_
#define GRADKV_CLIENT_SLOT_ALLOCATOR_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace gradkv::client {

// Cuts segments into slots: best fit, with freed neighbours joined. It only keeps the books, and
// is not thread-safe. All sizes are above 0.
class SlotAllocator {
 public:
  static constexpr size_t kAlignment = 64;  // Slots share no cache line.

  struct Range {
    uint64_t segment = 0;
    size_t offset = 0;
    size_t size = 0;
  };

  // The size of the slot that holds `bytes`, and so of the smallest segment that does.
  static size_t SlotSize(size_t bytes);

  // How large a segment to add when Take(bytes) has failed. Segments grow with the memory in use,
  // so that there are few of them and yet little of a small limit lies idle.
  size_t NextSegmentSize(size_t bytes) const;

  std::optional<Range> Take(size_t bytes);

  // Adds a segment of at least SlotSize(bytes), and takes its first slot.
  Range TakeFromNew(uint64_t segment, size_t segment_size, size_t bytes);

  // Returns true if that was its segment's last slot. The segment is then forgotten.
  bool Free(Range range);

 private:
  using Gaps = std::map<std::pair<uint64_t, size_t>, size_t>;  // (segment, offset) to size.

  Range Cut(Range gap, size_t bytes);
  void AddGap(Range gap);
  Range RemoveGap(Gaps::iterator gap);

  absl::flat_hash_map<uint64_t, size_t> segment_sizes_;
  size_t total_ = 0;
  Gaps gaps_;
  std::set<std::tuple<size_t, uint64_t, size_t>> gaps_by_size_;  // (size, segment, offset)
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_SLOT_ALLOCATOR_H_
