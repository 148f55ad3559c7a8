#include "server/rows/id_index.h"

#include <algorithm>
#include <bit>
#include <span>

namespace gradkv {
namespace {

// In percent of the slots.
constexpr size_t kLeastLoad = 30;
constexpr size_t kFreshLoad = 55;
constexpr size_t kMostLoad = 80;

constexpr size_t kPrefetchDistance = 16;

}  // namespace

size_t IdIndex::CapacityFor(size_t count) const {
  if (count == 0) return 0;
  const size_t capacity = capacity_;
  if (count * 100 >= capacity * kLeastLoad && count * 100 <= capacity * kMostLoad) return capacity;
  return std::min<size_t>(count * 100 / kFreshLoad + 1, kNoRow);
}

size_t IdIndex::FootprintFor(size_t count) const {
  return ResizableMemory::Footprint(CapacityFor(count) * sizeof(uint32_t));
}

void IdIndex::Fit(size_t count, RowNumber end, const int64_t* ids) {
  if (end > row_mask_) WidenRows(end);
  const size_t capacity = CapacityFor(count);
  if (capacity == capacity_) return;
  const std::vector<RowNumber> rows = Rows();
  memory_.Resize(capacity * sizeof(uint32_t));
  capacity_ = capacity;
  size_ = 0;
  std::fill_n(slots(), capacity, kFree);
  for (size_t i = 0; i < rows.size(); ++i) {
    if (i + kPrefetchDistance < rows.size()) __builtin_prefetch(ids + rows[i + kPrefetchDistance]);
    Insert(HashOfId(ids[rows[i]]), rows[i]);
  }
}

void IdIndex::WidenRows(RowNumber end) {
  const uint32_t mask = kNoRow >> std::countl_zero(end);
  for (uint32_t& slot : std::span(slots(), capacity_)) {
    if (slot != kFree) slot &= ~mask | row_mask_;
  }
  row_mask_ = mask;
}

void IdIndex::Insert(uint64_t hash, RowNumber row) {
  size_t slot = HomeOf(hash);
  while (slots()[slot] != kFree) slot = After(slot);
  slots()[slot] = TagOf(hash) | row;
  ++size_;
}

size_t IdIndex::SlotOf(RowNumber row, const int64_t* ids) const {
  size_t slot = HomeOf(HashOfId(ids[row]));
  while ((slots()[slot] & row_mask_) != row) slot = After(slot);
  return slot;
}

void IdIndex::Erase(RowNumber row, const int64_t* ids) {
  const auto distance = [&](size_t from, size_t to) {
    return to >= from ? to - from : to + capacity_ - from;
  };

  // Later rows that had to pass the hole move back into it, so there are no tombstones.
  size_t hole = SlotOf(row, ids);
  for (size_t slot = After(hole); slots()[slot] != kFree; slot = After(slot)) {
    const size_t home = HomeOf(HashOfId(ids[slots()[slot] & row_mask_]));
    if (distance(home, slot) < distance(hole, slot)) continue;
    slots()[hole] = slots()[slot];
    hole = slot;
  }
  slots()[hole] = kFree;
  --size_;
}

void IdIndex::Renumber(RowNumber from, RowNumber to, const int64_t* ids) {
  slots()[SlotOf(from, ids)] ^= from ^ to;
}

std::vector<RowNumber> IdIndex::Rows() const {
  std::vector<RowNumber> rows;
  rows.reserve(size_);
  for (const uint32_t slot : std::span(slots(), capacity_)) {
    if (slot != kFree) rows.push_back(slot & row_mask_);
  }
  return rows;
}

}  // namespace gradkv
