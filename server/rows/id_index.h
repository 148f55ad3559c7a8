#ifndef GRADKV_SERVER_ROWS_ID_INDEX_H_
#define GRADKV_SERVER_ROWS_ID_INDEX_H_

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "server/rows/id_hash.h"
#include "server/rows/resizable_memory.h"

namespace gradkv {

using RowNumber = uint32_t;
inline constexpr RowNumber kNoRow = std::numeric_limits<RowNumber>::max();

// Finds one shard's rows by id, with linear probing, in 5 to 7.3 bytes a row while it grows. A slot
// holds a row's number and, in the bits that the numbers leave free, part of the id's hash. The ids
// themselves are the caller's: `ids[row]`.
class IdIndex {
 public:
  // What Fit() would leave it holding.
  size_t FootprintFor(size_t count) const;

  // Makes room for `count` rows, or gives up what they do not need. Their numbers are below `end`.
  void Fit(size_t count, RowNumber end, const int64_t* ids);

  void Prefetch(uint64_t hash) const { __builtin_prefetch(slots() + HomeOf(hash)); }

  // Reads no id. kNoRow is certain, and any other answer is likely.
  RowNumber Guess(uint64_t hash) const {
    return Search(hash, [](RowNumber) { return true; });
  }

  RowNumber Find(int64_t id, const int64_t* ids) const {
    return Search(HashOfId(id), [&](RowNumber row) { return ids[row] == id; });
  }

  void Insert(uint64_t hash, RowNumber row);  // Of an id that is absent, after Fit().

  // These two are for a row that is present.
  void Erase(RowNumber row, const int64_t* ids);
  void Renumber(RowNumber from, RowNumber to, const int64_t* ids);

  std::vector<RowNumber> Rows() const;
  size_t size() const { return size_; }

 private:
  static constexpr uint32_t kFree = kNoRow;

  uint32_t* slots() const { return reinterpret_cast<uint32_t*>(memory_.data()); }
  size_t HomeOf(uint64_t hash) const {
    return (uint64_t{static_cast<uint32_t>(hash >> (32 - kShardBits))} * capacity_) >> 32;
  }
  size_t After(size_t slot) const { return slot + 1 == capacity_ ? 0 : slot + 1; }

  // From the bits below those of HomeOf(), since rows that meet agree in these.
  uint32_t TagOf(uint64_t hash) const {
    return static_cast<uint32_t>(hash << kShardBits) & ~row_mask_;
  }

  RowNumber Search(uint64_t hash, const auto& accept) const {
    if (size_ == 0) return kNoRow;
    const uint32_t tag = TagOf(hash);
    for (size_t slot = HomeOf(hash); slots()[slot] != kFree; slot = After(slot)) {
      const RowNumber row = slots()[slot] ^ tag;
      if (row <= row_mask_ && accept(row)) return row;
    }
    return kNoRow;
  }

  size_t CapacityFor(size_t count) const;
  size_t SlotOf(RowNumber row, const int64_t* ids) const;
  void WidenRows(RowNumber end);

  ResizableMemory memory_;
  uint32_t capacity_ = 0;
  uint32_t size_ = 0;
  uint32_t row_mask_ = 0;  // Above every row's number, so that no used slot equals kFree.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_ROWS_ID_INDEX_H_
