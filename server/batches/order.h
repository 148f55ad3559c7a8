#ifndef GRADKV_SERVER_BATCHES_ORDER_H_
#define GRADKV_SERVER_BATCHES_ORDER_H_

#include <cstddef>
#include <cstdint>
#include <vector>

namespace gradkv {

// From this size up, torch.randperm shuffles in another way, and a table would take gigabytes.
inline constexpr int64_t kKeyedOrderFrom = 214'748'364;

// A shuffle of 0 to size - 1 that is a function of size and seed alone: torch.randperm's below
// kKeyedOrderFrom, and from there a keyed permutation in constant memory.
class Order {
 public:
  static size_t Footprint(int64_t size);

  Order(int64_t size, uint64_t seed);

  bool Is(int64_t size, uint64_t seed) const { return size == size_ && seed == seed_; }
  int64_t operator[](int64_t position) const;

 private:
  int64_t size_;
  uint64_t seed_;
  std::vector<uint32_t> table_;
};

// The two orders that were asked for last. Hosts straddle at most one end of an epoch, unless
// epochs are so short that shuffling again costs nothing.
class RecentOrders {
 public:
  static constexpr size_t kKept = 2;

  // Valid until the next call.
  const Order& Get(int64_t size, uint64_t seed);

 private:
  std::vector<Order> orders_;  // Oldest first.
};

// A bijection on 0 to size - 1, for any size from 1.
int64_t KeyedPermutation(int64_t size, uint64_t seed, int64_t position);

}  // namespace gradkv

#endif  // GRADKV_SERVER_BATCHES_ORDER_H_
