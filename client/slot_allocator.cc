#include "client/slot_allocator.h"

#include <algorithm>
#include <iterator>

namespace gradkv::client {
namespace {

constexpr size_t kSmallestSlab = size_t{64} << 10;
constexpr size_t kLargestSlab = size_t{256} << 20;
constexpr size_t kGrowthDivisor = 8;

}  // namespace

size_t SlotAllocator::SlotSize(size_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

size_t SlotAllocator::NextSegmentSize(size_t bytes) const {
  const size_t slab = std::clamp(total_ / kGrowthDivisor, kSmallestSlab, kLargestSlab);
  const size_t slot = SlotSize(bytes);
  return std::max<size_t>(slab / slot, 1) * slot;
}

std::optional<SlotAllocator::Range> SlotAllocator::Take(size_t bytes) {
  const auto best = gaps_by_size_.lower_bound({SlotSize(bytes), 0, 0});
  if (best == gaps_by_size_.end()) return std::nullopt;
  const auto [size, segment, offset] = *best;
  return Cut(RemoveGap(gaps_.find({segment, offset})), bytes);
}

SlotAllocator::Range SlotAllocator::TakeFromNew(uint64_t segment, size_t segment_size,
                                                size_t bytes) {
  segment_sizes_[segment] = segment_size;
  total_ += segment_size;
  return Cut({segment, 0, segment_size}, bytes);
}

bool SlotAllocator::Free(Range range) {
  if (const auto after = gaps_.find({range.segment, range.offset + range.size});
      after != gaps_.end()) {
    range.size += RemoveGap(after).size;
  }
  if (const auto next = gaps_.lower_bound({range.segment, range.offset}); next != gaps_.begin()) {
    const auto before = std::prev(next);
    const auto [segment, offset] = before->first;
    if (segment == range.segment && offset + before->second == range.offset) {
      range = {segment, offset, RemoveGap(before).size + range.size};
    }
  }
  if (range.size < segment_sizes_.at(range.segment)) {
    AddGap(range);
    return false;
  }
  segment_sizes_.erase(range.segment);
  total_ -= range.size;
  return true;
}

SlotAllocator::Range SlotAllocator::Cut(Range gap, size_t bytes) {
  const size_t size = SlotSize(bytes);
  if (gap.size > size) AddGap({gap.segment, gap.offset + size, gap.size - size});
  return {gap.segment, gap.offset, size};
}

void SlotAllocator::AddGap(Range gap) {
  gaps_[{gap.segment, gap.offset}] = gap.size;
  gaps_by_size_.insert({gap.size, gap.segment, gap.offset});
}

SlotAllocator::Range SlotAllocator::RemoveGap(Gaps::iterator gap) {
  const Range range{gap->first.first, gap->first.second, gap->second};
  gaps_.erase(gap);
  gaps_by_size_.erase({range.size, range.segment, range.offset});
  return range;
}

}  // namespace gradkv::client
