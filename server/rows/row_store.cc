#include "server/rows/row_store.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "absl/strings/str_cat.h"
#include "server/rows/id_hash.h"
#include "server/rows/row_list.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

constexpr size_t kMaxRows = 4'000'000'000;
constexpr size_t kCacheLine = 64;
constexpr size_t kPrefetchedBytes = 4 * kCacheLine;  // Of a row. The CPU goes on from there.

// Ids are looked up in batches of this many, so that their cache misses overlap.
constexpr size_t kBatch = 32;

// Growing copies nothing that is large, so the steps can be small.
size_t CapacityFor(size_t rows, size_t capacity) {
  return rows <= capacity && capacity <= rows + rows / 16 ? capacity : rows + rows / 64;
}

}  // namespace

std::vector<RowNumber> RowStore::Find(std::span<const int64_t> ids) const {
  std::vector<RowNumber> rows(ids.size(), kNoRow);
  if (size_ == 0) return rows;
  std::array<uint64_t, kBatch> hashes;
  for (size_t first = 0; first < ids.size(); first += kBatch) {
    const size_t count = std::min(kBatch, ids.size() - first);
    for (size_t i = 0; i < count; ++i) {
      hashes[i] = HashOfId(ids[first + i]);
      indices_[ShardOfHash(hashes[i])].Prefetch(hashes[i]);
    }
    for (size_t i = 0; i < count; ++i) {
      const RowNumber guess = indices_[ShardOfHash(hashes[i])].Guess(hashes[i]);
      if (guess != kNoRow) __builtin_prefetch(stored_ids() + guess);
      rows[first + i] = guess;
    }
    for (size_t i = 0; i < count; ++i) {
      RowNumber& row = rows[first + i];
      if (row == kNoRow || id(row) == ids[first + i]) continue;
      row = indices_[ShardOfHash(hashes[i])].Find(ids[first + i], stored_ids());
    }
  }
  return rows;
}

absl::StatusOr<std::vector<RowNumber>> RowStore::FindOrAdd(std::span<const int64_t> ids,
                                                           const Widths& widths) {
  std::vector<RowNumber> rows = Find(ids);
  std::vector<int64_t> absent;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (rows[i] == kNoRow) absent.push_back(ids[i]);
  }
  if (absent.empty() && widths == widths_) return rows;
  GRADKV_RETURN_IF_ERROR(Fit(absent, widths));
  for (size_t i = 0, next = 0; i < ids.size(); ++i) {
    if (rows[i] != kNoRow) continue;
    if (const size_t ahead = next++ + kRowsAhead; ahead < absent.size()) {
      const uint64_t hash = HashOfId(absent[ahead]);
      indices_[ShardOfHash(hash)].Prefetch(hash);
    }
    const uint64_t hash = HashOfId(ids[i]);
    IdIndex& index = indices_[ShardOfHash(hash)];
    rows[i] = index.Find(ids[i], stored_ids());  // The id may be a repeated one.
    if (rows[i] != kNoRow) continue;
    rows[i] = size_++;
    stored_ids()[rows[i]] = ids[i];
    index.Insert(hash, rows[i]);
  }
  return rows;
}

void RowStore::Erase(std::span<const int64_t> ids) {
  // From the highest down, so that no row that is still to be erased has moved.
  std::vector<RowNumber> rows = Find(ids);
  std::erase(rows, kNoRow);
  if (rows.empty()) return;
  std::ranges::sort(rows, std::greater());
  rows.erase(std::ranges::unique(rows).begin(), rows.end());
  Visit(rows, kColumns, [&](size_t, RowNumber row) {
    indices_[ShardOf(id(row))].Erase(row, stored_ids());
    const RowNumber last = --size_;
    if (row == last) return;
    indices_[ShardOf(id(last))].Renumber(last, row, stored_ids());
    stored_ids()[row] = id(last);
    for (size_t column = 0; column < kColumns; ++column) {
      if (widths_[column] > 0) std::memcpy(At(column, row), At(column, last), widths_[column]);
    }
  });
  Fit({}, widths_).IgnoreError();  // If it fails, the store keeps the memory that it has.
}

std::vector<RowNumber> RowStore::RowsOf(size_t shard) const {
  return size_ == 0 ? std::vector<RowNumber>() : indices_[shard].Rows();
}

void RowStore::Prefetch(RowNumber row, size_t columns) const {
  if (row == kNoRow) return;
  for (size_t column = 0; column < columns; ++column) {
    const size_t bytes = std::min(widths_[column], kPrefetchedBytes);
    for (size_t offset = 0; offset < bytes; offset += kCacheLine) {
      __builtin_prefetch(At(column, row) + offset);
    }
  }
}

absl::Status RowStore::Fit(std::span<const int64_t> added, const Widths& widths) {
  const size_t rows = size_ + added.size();
  if (rows > kMaxRows) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "a daemon holds at most ", kMaxRows, " rows of one table; use more hosts or more tables"));
  }
  const size_t capacity = CapacityFor(rows, capacity_);
  size_t bytes = ResizableMemory::Footprint(capacity * sizeof(int64_t));
  for (const size_t width : widths) bytes += ResizableMemory::Footprint(capacity * width);

  const size_t shards = rows == 0 ? 0 : kShards;
  const IdIndex none;
  std::array<size_t, kShards> counts = {};
  for (const int64_t id : added) ++counts[ShardOfHash(HashOfId(id))];
  for (size_t shard = 0; shard < shards; ++shard) {
    const IdIndex& index = indices_.empty() ? none : indices_[shard];
    counts[shard] += index.size();
    bytes += sizeof(IdIndex) + index.FootprintFor(counts[shard]);
  }
  GRADKV_RETURN_IF_ERROR(budget_.Grow(reservation_, bytes));

  if (indices_.size() != shards) indices_ = std::vector<IdIndex>(shards);
  for (size_t shard = 0; shard < shards; ++shard) {
    indices_[shard].Fit(counts[shard], rows, stored_ids());
  }
  ids_.Resize(capacity * sizeof(int64_t));
  for (size_t column = 0; column < kColumns; ++column) {
    columns_[column].Resize(capacity * widths[column]);
  }
  capacity_ = capacity;
  widths_ = widths;
  budget_.Shrink(reservation_, bytes);
  return absl::OkStatus();
}

}  // namespace gradkv
