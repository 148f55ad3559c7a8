#ifndef GRADKV_SERVER_ROWS_ROW_TABLE_H_
#define GRADKV_SERVER_ROWS_ROW_TABLE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/rows/row_list.h"
#include "server/rows/row_store.h"
#include "server/store/fields.h"
#include "server/store/memory_budget.h"
#include "tensor/rule.h"
#include "tensor/spec.h"

namespace gradkv {

// The rows of one table that one daemon holds, with their master copies and optimizer state. Its
// memory follows the rows in use, and is reserved from the budget, which outlives it. A call that
// fails changes nothing. One thread at a time.
class RowTable {
 public:
  // `row` has one dimension above 0, and a floating-point dtype.
  RowTable(TensorSpec row, RowInit init, MemoryBudget& budget);
  ~RowTable();

  // Each takes distinct ids, and stores the rows that were unseen. ResourceExhausted.
  absl::Status Replace(const RowList& rows);
  absl::Status Add(const RowList& rows);

  // State that the optimizer lacks starts afresh for all rows, and state of another name is
  // dropped, unless the optimizer has none at all.
  absl::Status Step(const RowList& gradients, const Optimizer& optimizer, uint64_t number);

  // Ids may be repeated or unseen. Reading stores nothing.
  void Read(const RowList& ids, std::byte* output) const;
  void Erase(const RowList& ids);
  void EraseShard(size_t shard);

  // A copy, in ascending order of id: "ids" as int64[n] and "value" as [n, width]. With `state`,
  // also "master" and StateNames, where the table has them.
  Fields Export(size_t shard, bool state) const;

  // Fills an empty shard. InvalidArgument if the fields are not what Export could have given for
  // it, or ResourceExhausted.
  absl::Status Import(size_t shard, const Fields& fields);

  size_t size() const;  // Rows stored.

 private:
  // Finds the rows, and stores the unseen ones with no value yet. The table then has a master copy
  // if it had one or `master` is set, and `states` columns of state.
  absl::StatusOr<std::vector<RowNumber>> Obtain(std::span<const int64_t> ids, bool master,
                                                size_t states);

  // Each for the rows from `first` on.
  void FillValues(RowNumber first);
  void ClearStates(RowNumber first);

  void RestartStates(const Optimizer& optimizer);
  void CopyToMaster(RowNumber row);  // If there is one.
  size_t state_columns() const;

  const TensorSpec row_;
  const size_t width_;
  const RowInit init_;
  RowStore store_;

  // Which optimizer's state each shard has. They differ only after an import of shards whose
  // daemons had not all stepped since the optimizer changed.
  std::array<uint8_t, kShards> state_kinds_ = {};
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_ROWS_ROW_TABLE_H_
