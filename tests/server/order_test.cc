#include "server/batches/order.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <set>
#include <vector>

namespace gradkv {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Gt;
using ::testing::Lt;

std::vector<int64_t> Start(const Order& order, size_t count) {
  std::vector<int64_t> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = order[static_cast<int64_t>(i)];
  return values;
}

TEST(Order, IsTorchsRandperm) {
  EXPECT_THAT(Start(Order(10, 0), 10), ElementsAre(4, 1, 7, 5, 3, 9, 0, 8, 6, 2));
  EXPECT_THAT(Start(Order(10, 42), 10), ElementsAre(2, 6, 1, 8, 4, 5, 0, 9, 3, 7));
}

TEST(KeyedPermutation, IsABijectionAtEverySize) {
  for (int64_t size = 1; size < 300; ++size) {
    std::set<int64_t> seen;
    for (int64_t i = 0; i < size; ++i) seen.insert(KeyedPermutation(size, size, i));
    ASSERT_EQ(std::ssize(seen), size);
    ASSERT_EQ(*seen.begin(), 0);
    ASSERT_EQ(*seen.rbegin(), size - 1);
  }
}

TEST(Order, OfTenBillionTakesNoMemoryAndSpreadsEvenly) {
  constexpr int64_t kSize = 10'000'000'000;
  EXPECT_EQ(Order::Footprint(kKeyedOrderFrom), 0);
  std::array<int, 10> tenths{};
  for (const int64_t index : Start(Order(kSize, 0), 10'000)) ++tenths.at(index / (kSize / 10));
  EXPECT_THAT(tenths, Each(AllOf(Gt(880), Lt(1120))));
  EXPECT_NE(Start(Order(kSize, 0), 3), Start(Order(kSize, 1), 3));
}

// Saved positions refer to this order, so it must never change.
TEST(Order, OfTenBillionIsFixed) {
  EXPECT_THAT(Start(Order(10'000'000'000, 7), 3), ElementsAre(2493431242, 323269629, 4273318660));
}

}  // namespace
}  // namespace gradkv
