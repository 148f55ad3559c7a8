#ifndef GRADKV_SERVER_ROWS_ROW_STORE_H_
#define GRADKV_SERVER_ROWS_ROW_STORE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/rows/id_index.h"
#include "server/rows/resizable_memory.h"
#include "server/store/memory_budget.h"

namespace gradkv {

// Rows of bytes by id, in a few columns. They are numbered from 0 with no gaps: a new row comes
// last, and the last one takes the place of one that is erased.
class RowStore {
 public:
  static constexpr size_t kColumns = 4;
  using Widths = std::array<size_t, kColumns>;  // Bytes in a row. 0 for a column that is not used.

  explicit RowStore(MemoryBudget& budget) : budget_(budget) {}

  // kNoRow for an id that is absent.
  std::vector<RowNumber> Find(std::span<const int64_t> ids) const;

  // Also adds the rows that are absent, and adds or drops columns. What is added is uninitialized.
  // ResourceExhausted, and then nothing has changed.
  absl::StatusOr<std::vector<RowNumber>> FindOrAdd(std::span<const int64_t> ids,
                                                   const Widths& widths);

  void Erase(std::span<const int64_t> ids);

  std::vector<RowNumber> RowsOf(size_t shard) const;  // In no order.

  int64_t id(RowNumber row) const { return stored_ids()[row]; }

  // Null in a column that is not used.
  std::byte* At(size_t column, RowNumber row) const {
    return columns_[column].data() + row * widths_[column];
  }

  // Calls visit(i, rows[i]) for each, while the first `columns` of the next few rows are fetched.
  void Visit(std::span<const RowNumber> rows, size_t columns, const auto& visit) const {
    for (size_t i = 0; i < rows.size(); ++i) {
      if (i + kRowsAhead < rows.size()) Prefetch(rows[i + kRowsAhead], columns);
      visit(i, rows[i]);
    }
  }

  const Widths& widths() const { return widths_; }
  RowNumber size() const { return size_; }

 private:
  static constexpr size_t kRowsAhead = 8;

  int64_t* stored_ids() const { return reinterpret_cast<int64_t*>(ids_.data()); }
  void Prefetch(RowNumber row, size_t columns) const;

  // Grows or shrinks to suit the present rows and the `added` ones.
  absl::Status Fit(std::span<const int64_t> added, const Widths& widths);

  MemoryBudget& budget_;
  Reservation reservation_;
  RowNumber size_ = 0;
  size_t capacity_ = 0;
  Widths widths_ = {};
  ResizableMemory ids_;
  std::array<ResizableMemory, kColumns> columns_;
  std::vector<IdIndex> indices_;  // One per shard, or none while there are no rows.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_ROWS_ROW_STORE_H_
