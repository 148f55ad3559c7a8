#ifndef GRADKV_SERVER_ROWS_ROW_LIST_H_
#define GRADKV_SERVER_ROWS_ROW_LIST_H_

// Lists of a table's rows in transit. Pure functions, for any thread.

#include <array>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/strings/cord.h"
#include "tensor/buffer.h"
#include "tensor/spec.h"

namespace gradkv {

// A table is cut into this many shards by a hash of the id. Checkpoints depend on it.
inline constexpr size_t kShards = 256;
size_t ShardOf(int64_t id);

// Some of a key's parts: a table's shards, or a dense key's value, which is part 0.
using PartSet = std::bitset<kShards>;

// n int64 ids, and then n rows of `row_bytes` each, which is 0 for a list of ids alone. The buffer
// may have any alignment. It may be a client's memory, whose bytes can change at any moment: that
// gives wrong rows, but no bad access.
struct RowList {
  size_t count() const { return bytes.size() / (sizeof(int64_t) + row_bytes); }
  std::byte* rows() const { return bytes.data() + count() * sizeof(int64_t); }

  // A copy, which stays as it is whatever the client does.
  std::vector<int64_t> ids() const;

  Buffer bytes;
  size_t row_bytes = 0;
};

struct ScaledRows {
  RowList rows;
  double scale;
};

// Turns the lists' scales from weights into the factors of a sum or a mean. Returns their total.
double Normalize(Reduce reduce, std::span<ScaledRows> lists);

size_t BytesOf(std::span<const ScaledRows> lists);

// Each id once, with Σ scale·row in the order given. Half precision is added in float32. Lists of
// ids alone give a list of ids alone.
RowList SumRows(const TensorSpec& row, std::span<const ScaledRows> lists);

// Which of several homes has each shard.
struct Placement {
  size_t homes = 1;
  std::array<uint32_t, kShards> home_of = {};
};

// One list per home, each in the order of `rows`.
std::vector<RowList> SplitRows(const RowList& rows, const Placement& placement);

PartSet ShardsOf(const RowList& rows);
RowList RowsIn(const RowList& rows, const PartSet& shards);

// The reverse of SplitRows, for reading: `parts` are the rows of the lists that it made of `ids`.
// Writes them to `output` in the order of `ids`. False if a part's size does not fit.
bool MergeRows(const RowList& ids, const Placement& placement, std::span<const absl::Cord> parts,
               size_t row_bytes, std::byte* output);

}  // namespace gradkv

#endif  // GRADKV_SERVER_ROWS_ROW_LIST_H_
