#include "server/rows/row_list.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/log/check.h"
#include "server/rows/id_hash.h"
#include "tensor/kernels.h"

namespace gradkv {
namespace {

static_assert(kShards == size_t{1} << kShardBits);

RowList AllocateList(size_t count, size_t row_bytes) {
  return {Buffer::Allocate(count * (sizeof(int64_t) + row_bytes)), row_bytes};
}

void SetId(const RowList& list, size_t index, int64_t id) {
  std::memcpy(list.bytes.data() + index * sizeof(id), &id, sizeof(id));
}

uint32_t HomeOf(int64_t id, const Placement& placement) { return placement.home_of[ShardOf(id)]; }

std::vector<size_t> CountByHome(std::span<const int64_t> ids, const Placement& placement) {
  CHECK_LT(std::ranges::max(placement.home_of), placement.homes);
  std::vector<size_t> counts(placement.homes);
  for (const int64_t id : ids) ++counts[HomeOf(id, placement)];
  return counts;
}

class CordCursor {
 public:
  explicit CordCursor(const absl::Cord& cord) : next_(cord.chunk_begin()) {}

  // The Cord must have that much left.
  void CopyTo(std::byte* output, size_t size) {
    while (size > 0) {
      if (piece_.empty()) {
        piece_ = *next_;
        ++next_;
      }
      const size_t run = std::min(size, piece_.size());
      std::memcpy(output, piece_.data(), run);
      piece_.remove_prefix(run);
      output += run;
      size -= run;
    }
  }

 private:
  absl::Cord::ChunkIterator next_;
  std::string_view piece_;
};

// The rows of several lists, chained by id.
struct Chains {
  static constexpr size_t kEnd = std::numeric_limits<size_t>::max();
  struct Link {
    Term term;
    size_t next;
  };
  struct Head {
    int64_t id;
    size_t first;
  };

  std::vector<Link> links;
  std::vector<Head> heads;  // In order of first appearance.
};

Chains ChainById(std::span<const ScaledRows> lists) {
  size_t total = 0;
  for (const ScaledRows& list : lists) total += list.rows.count();
  Chains chains;
  chains.links.reserve(total);
  chains.heads.reserve(total);
  absl::flat_hash_map<int64_t, size_t> last_links;
  last_links.reserve(total);
  for (const auto& [list, scale] : lists) {
    const std::byte* row = list.rows();
    for (const int64_t id : list.ids()) {
      const size_t link = chains.links.size();
      chains.links.push_back({{row, scale}, Chains::kEnd});
      row += list.row_bytes;
      if (const auto [last, is_new] = last_links.try_emplace(id, link); is_new) {
        chains.heads.push_back({id, link});
      } else {
        chains.links[std::exchange(last->second, link)].next = link;
      }
    }
  }
  return chains;
}

}  // namespace

size_t ShardOf(int64_t id) { return ShardOfHash(HashOfId(id)); }

std::vector<int64_t> RowList::ids() const {
  std::vector<int64_t> ids(count());
  if (!ids.empty()) std::memcpy(ids.data(), bytes.data(), ids.size() * sizeof(int64_t));
  return ids;
}

double Normalize(Reduce reduce, std::span<ScaledRows> lists) {
  double total = 0;
  for (const ScaledRows& list : lists) total += list.scale;
  for (ScaledRows& list : lists) list.scale = reduce == Reduce::kMean ? list.scale / total : 1;
  return total;
}

size_t BytesOf(std::span<const ScaledRows> lists) {
  size_t bytes = 0;
  for (const ScaledRows& list : lists) bytes += list.rows.bytes.size();
  return bytes;
}

RowList SumRows(const TensorSpec& row, std::span<const ScaledRows> lists) {
  size_t row_bytes = row.bytes();
  for (const ScaledRows& list : lists) {
    if (list.rows.count() == 0 || list.rows.row_bytes == row.bytes()) continue;
    CHECK_EQ(list.rows.row_bytes, 0U);
    row_bytes = 0;
  }
  const size_t width = row_bytes / ElementSize(row.dtype);
  const Chains chains = ChainById(lists);
  RowList sum = AllocateList(chains.heads.size(), row_bytes);
  std::byte* output = sum.rows();
  std::vector<Term> terms;
  for (size_t i = 0; i < chains.heads.size(); ++i, output += row_bytes) {
    SetId(sum, i, chains.heads[i].id);
    terms.clear();
    for (size_t link = chains.heads[i].first; link != Chains::kEnd;
         link = chains.links[link].next) {
      terms.push_back(chains.links[link].term);
    }
    Combine(row.dtype, width, terms, {&output, 1});
  }
  return sum;
}

std::vector<RowList> SplitRows(const RowList& rows, const Placement& placement) {
  const std::vector<int64_t> ids = rows.ids();
  const size_t row_bytes = rows.row_bytes;
  std::vector<RowList> parts;
  std::vector<std::byte*> outputs;
  for (const size_t count : CountByHome(ids, placement)) {
    outputs.push_back(parts.emplace_back(AllocateList(count, row_bytes)).rows());
  }
  std::vector<size_t> filled(placement.homes);
  const std::byte* row = rows.rows();
  for (const int64_t id : ids) {
    const uint32_t home = HomeOf(id, placement);
    const size_t index = filled[home]++;
    SetId(parts[home], index, id);
    std::memcpy(outputs[home] + index * row_bytes, row, row_bytes);
    row += row_bytes;
  }
  return parts;
}

PartSet ShardsOf(const RowList& rows) {
  PartSet shards;
  for (const int64_t id : rows.ids()) shards.set(ShardOf(id));
  return shards;
}

RowList RowsIn(const RowList& rows, const PartSet& shards) {
  Placement in_or_out{.homes = 2};
  for (size_t shard = 0; shard < kShards; ++shard) in_or_out.home_of[shard] = shards[shard] ? 0 : 1;
  return SplitRows(rows, in_or_out).front();
}

bool MergeRows(const RowList& ids, const Placement& placement, std::span<const absl::Cord> parts,
               size_t row_bytes, std::byte* output) {
  if (parts.size() != placement.homes) return false;
  const std::vector<int64_t> order = ids.ids();
  const std::vector<size_t> counts = CountByHome(order, placement);
  std::vector<CordCursor> cursors;
  for (size_t home = 0; home < parts.size(); ++home) {
    if (parts[home].size() != counts[home] * row_bytes) return false;
    cursors.emplace_back(parts[home]);
  }
  for (const int64_t id : order) {
    cursors[HomeOf(id, placement)].CopyTo(output, row_bytes);
    output += row_bytes;
  }
  return true;
}

}  // namespace gradkv
