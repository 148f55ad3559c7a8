#include "client/slot_allocator.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <vector>

namespace gradkv::client {
namespace {

using Range = SlotAllocator::Range;

// An allocator whose requests for segments are all granted.
struct Supplied {
  Range Take(size_t bytes) {
    if (const auto range = allocator.Take(bytes)) return *range;
    const size_t size = segments[++last_segment] = allocator.NextSegmentSize(bytes);
    granted += size;
    return allocator.TakeFromNew(last_segment, size, bytes);
  }

  SlotAllocator allocator;
  std::map<uint64_t, size_t> segments;
  uint64_t last_segment = 0;
  size_t granted = 0;
};

TEST(SlotAllocator, ServesManyKeysFromFewSegmentsWithLittleIdle) {
  constexpr size_t kBytes = 8192;
  Supplied slots;
  for (size_t keys = 1; keys <= 100'000; ++keys) {
    slots.Take(kBytes);
    ASSERT_LE(slots.granted, keys * kBytes * 9 / 8 + (64 << 10));
  }
  EXPECT_LT(slots.segments.size(), 100);
}

TEST(SlotAllocator, GivesALargeTensorASegmentOfItsOwnSize) {
  EXPECT_EQ(SlotAllocator().NextSegmentSize((5 << 20) + 1), (5 << 20) + SlotAllocator::kAlignment);
}

TEST(SlotAllocator, JoinsFreedNeighboursAndPrefersTheTightestGap) {
  SlotAllocator allocator;
  std::vector<Range> slots = {allocator.TakeFromNew(7, 6 * 64, 64)};
  for (int i = 1; i < 6; ++i) slots.push_back(allocator.Take(64).value());
  EXPECT_FALSE(allocator.Take(1));

  for (const int i : {0, 2, 4}) EXPECT_FALSE(allocator.Free(slots[i]));
  EXPECT_FALSE(allocator.Take(65));
  EXPECT_FALSE(allocator.Free(slots[1]));
  EXPECT_EQ(allocator.Take(10).value().offset, 4 * 64);
  EXPECT_EQ(allocator.Take(3 * 64).value().offset, 0);
}

TEST(SlotAllocator, NeverOverlapsAndReportsExactlyTheUnusedSegments) {
  std::mt19937 random(1);
  Supplied slots;
  std::vector<Range> taken;
  for (int step = 0; step < 5000 || !taken.empty(); ++step) {
    if (step < 5000 && (taken.empty() || random() % 5 < 3)) {
      const size_t bytes = 1 + random() % (size_t{1} << (8 + random() % 10));
      const Range slot = slots.Take(bytes);
      ASSERT_GE(slot.size, bytes);
      ASSERT_EQ(slot.offset % SlotAllocator::kAlignment, 0);
      ASSERT_LE(slot.offset + slot.size, slots.segments.at(slot.segment));
      ASSERT_TRUE(std::ranges::none_of(taken, [&](const Range& other) {
        return other.segment == slot.segment && other.offset < slot.offset + slot.size &&
               slot.offset < other.offset + other.size;
      }));
      taken.push_back(slot);
      continue;
    }
    std::swap(taken[random() % taken.size()], taken.back());
    const Range slot = taken.back();
    taken.pop_back();
    const bool unused = std::ranges::count(taken, slot.segment, &Range::segment) == 0;
    ASSERT_EQ(slots.allocator.Free(slot), unused);
    if (unused) slots.segments.erase(slot.segment);
  }
  EXPECT_FALSE(slots.allocator.Take(1));
  EXPECT_EQ(slots.allocator.NextSegmentSize(64), SlotAllocator().NextSegmentSize(64));
}

}  // namespace
}  // namespace gradkv::client
