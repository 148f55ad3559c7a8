#include "server/rows/row_list.h"

#include <algorithm>
#include <array>
#include <limits>
#include <random>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/server/rows/lists.h"

namespace gradkv {
namespace {

using ::testing::ElementsAre;

constexpr DType kFloat = DType::kFloat32;

TEST(ShardOf, IsAsCheckpointsExpect) {
  std::vector<size_t> shards;
  for (const int64_t id :
       {int64_t{0}, int64_t{1}, int64_t{-1}, int64_t{1} << 32, std::numeric_limits<int64_t>::min(),
        std::numeric_limits<int64_t>::max()}) {
    shards.push_back(ShardOf(id));
  }
  EXPECT_THAT(shards, ElementsAre(226, 145, 228, 196, 72, 42));
}

TEST(ShardOf, SpreadsIdsOfAnyStride) {
  for (int shift = 0; shift <= 47; ++shift) {
    std::array<int, kShards> counts = {};
    for (int64_t i = 0; i < 256 * 256; ++i) ++counts[ShardOf(i << shift)];
    EXPECT_GT(std::ranges::min(counts), 170) << shift;
    EXPECT_LT(std::ranges::max(counts), 350) << shift;
  }
}

TEST(SumRows, AddsTheScaledRowsOfEachId) {
  const std::array lists = {ScaledRows{ListOf({7, -1, 7}, Encode(kFloat, {1, 2, 3, 4, 5, 6})), 2},
                            ScaledRows{RowList(), 1},
                            ScaledRows{ListOf({0, -1}, Encode(kFloat, {8, 16, 32, 64})), 0.5}};
  const RowList sum = SumRows({kFloat, {2}}, lists);
  EXPECT_THAT(sum.ids(), ElementsAre(7, -1, 0));
  EXPECT_THAT(Decode(kFloat, RowsOf(sum)), ElementsAre(12, 16, 22, 40, 4, 8));
  EXPECT_EQ(SumRows({kFloat, {2}}, {}).count(), 0);
}

TEST(SumRows, AddsInTheOrderGiven) {
  const std::array lists = {ScaledRows{ListOf({1, 1, 1}, Encode(kFloat, {1e9, -1e9, 1})), 1},
                            ScaledRows{ListOf({2, 2, 2}, Encode(kFloat, {1, 1e9, -1e9})), 1}};
  EXPECT_THAT(Decode(kFloat, RowsOf(SumRows({kFloat, {1}}, lists))), ElementsAre(1, 0));
}

TEST(SumRows, RoundsHalfPrecisionOnce) {
  constexpr DType kHalf = DType::kBFloat16;
  const std::array lists = {ScaledRows{
      ListOf(std::vector<int64_t>(1024, 5), Encode(kHalf, std::vector<float>(1024, 1))), 1}};
  EXPECT_THAT(Decode(kHalf, RowsOf(SumRows({kHalf, {1}}, lists))), ElementsAre(1024));
}

TEST(SumRows, JoinsListsOfIdsAlone) {
  const std::array lists = {ScaledRows{ListOf({3, 4, 3}), 1}, ScaledRows{ListOf({4, 5}), 1}};
  const RowList sum = SumRows({kFloat, {2}}, lists);
  EXPECT_EQ(sum.row_bytes, 0);
  EXPECT_THAT(sum.ids(), ElementsAre(3, 4, 5));
}

TEST(SplitRows, IsUndoneByMergeRows) {
  Placement placement = {.homes = 4};  // The last has no shard.
  for (size_t shard = 0; shard < kShards; ++shard) placement.home_of[shard] = shard % 3;
  std::mt19937_64 random(1);
  std::vector<int64_t> ids(1000);
  std::ranges::generate(ids, [&] { return random() % 300; });
  std::string rows(ids.size() * 700, 0);
  std::ranges::generate(rows, std::ref(random));

  std::vector<absl::Cord> parts;
  for (const RowList& part : SplitRows(ListOf(ids, rows), placement)) {
    for (const int64_t id : part.ids()) EXPECT_EQ(ShardOf(id) % 3, parts.size());
    const absl::Cord whole(RowsOf(part));
    absl::Cord& pieces = parts.emplace_back();
    for (size_t at = 0; at < whole.size(); at += 999) pieces.Append(whole.Subcord(at, 999));
  }
  std::string merged(rows.size(), 0);
  ASSERT_TRUE(MergeRows(ListOf(ids), placement, parts, 700, BytesOf(merged)));
  EXPECT_TRUE(merged == rows);

  EXPECT_FALSE(MergeRows(ListOf(ids), placement, std::span(parts).first(3), 700, BytesOf(merged)));
  parts[1].RemoveSuffix(700);
  EXPECT_FALSE(MergeRows(ListOf(ids), placement, parts, 700, BytesOf(merged)));
}

}  // namespace
}  // namespace gradkv
