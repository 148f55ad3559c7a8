#ifndef GRADKV_SERVER_ROWS_ROW_TABLE_H_
#define GRADKV_SERVER_ROWS_ROW_TABLE_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/rows/row_list.h"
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

  // A copy, in ascending order of id: "ids" as int64[n] and "value" as [n, width]. With `state`,
  // also "master" and StateNames, where the table has them.
  Fields Export(size_t shard, bool state) const;

  // Fills an empty shard. InvalidArgument if the fields are not what Export could have given for
  // it, or ResourceExhausted.
  absl::Status Import(size_t shard, const Fields& fields);

  size_t size() const;  // Rows stored.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_ROWS_ROW_TABLE_H_
