#include "server/batches/order.h"

#include <bit>
#include <numeric>
#include <random>
#include <utility>

namespace gradkv {
namespace {

// SplitMix64's finalizer: every bit of the input reaches every bit of the output.
uint64_t Mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

}  // namespace

// A Feistel network permutes a range of under four times the size. Applying it until the result is
// below the size permutes those numbers. Saved positions depend on this, so it cannot change.
int64_t KeyedPermutation(int64_t size, uint64_t seed, int64_t position) {
  constexpr uint64_t kRounds = 6;
  const auto half = (std::bit_width(static_cast<uint64_t>(size - 1)) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  const uint64_t key = Mix(seed);
  auto value = static_cast<uint64_t>(position);
  do {
    uint64_t left = value >> half;
    uint64_t right = value & mask;
    for (uint64_t round = 1; round <= kRounds; ++round) {
      left = std::exchange(right, left ^ (Mix(key + (round << 32) + right) & mask));
    }
    value = (left << half) | right;
  } while (std::cmp_greater_equal(value, size));
  return static_cast<int64_t>(value);
}

size_t Order::Footprint(int64_t size) {
  return size < kKeyedOrderFrom ? size * sizeof(uint32_t) : 0;
}

Order::Order(int64_t size, uint64_t seed)
    : size_(size), seed_(seed), table_(Footprint(size) / sizeof(uint32_t)) {
  std::iota(table_.begin(), table_.end(), 0);
  // Not std::shuffle, whose result differs between standard libraries.
  std::mt19937 generator(static_cast<uint32_t>(seed));
  for (size_t i = 0; i + 1 < table_.size(); ++i) {
    std::swap(table_[i], table_[i + (generator() % (table_.size() - i))]);
  }
}

int64_t Order::operator[](int64_t position) const {
  return table_.empty() ? KeyedPermutation(size_, seed_, position) : table_[position];
}

const Order& RecentOrders::Get(int64_t size, uint64_t seed) {
  for (const Order& order : orders_) {
    if (order.Is(size, seed)) return order;
  }
  if (orders_.size() == kKept) orders_.erase(orders_.begin());
  return orders_.emplace_back(size, seed);
}

}  // namespace gradkv
