#include "tensor/buffer.h"

#include <random>

#include "gtest/gtest.h"
#include "tests/tensor/reference.h"

namespace gradkv {
namespace {

TEST(BufferTest, SlicesShareTheAllocation) {
  const Buffer buffer = Buffer::Allocate(100);
  EXPECT_FALSE(buffer.shared());
  {
    const Buffer slice = buffer.Slice(10, 90);
    EXPECT_EQ(slice.data(), buffer.data() + 10);
    EXPECT_EQ(slice.size(), 90);
    EXPECT_TRUE(buffer.shared());
  }
  EXPECT_FALSE(buffer.shared());
  EXPECT_EQ(buffer.Slice(100, 0).size(), 0);
}

TEST(BufferDeathTest, ASliceMustLieInside) {
  const Buffer buffer = Buffer::Allocate(100);
  EXPECT_DEATH(buffer.Slice(10, 91), "offset");
  EXPECT_DEATH(buffer.Slice(10, ~size_t{0}), "offset");
}

TEST(BufferTest, ALentCordHoldsTheBytesUntilItsLastPieceGoes) {
  const Buffer buffer = Buffer::Allocate(4096);
  absl::Cord piece = buffer.Lend().Subcord(1000, 2000);
  EXPECT_EQ(static_cast<const void*>(piece.TryFlat().value_or("").data()), buffer.data() + 1000);
  EXPECT_TRUE(buffer.shared());
  piece.Clear();
  EXPECT_FALSE(buffer.shared());
  EXPECT_TRUE(Buffer().Lend().empty());
}

TEST(BufferTest, CopyCordJoinsThePieces) {
  std::mt19937 random(1);
  const reference::Bytes bytes = reference::AwkwardElements(DType::kInt32, 1000, random);
  reference::Bytes copy(bytes.size());
  CopyCord(reference::Fragment(bytes, 100, random), copy.data());
  EXPECT_TRUE(reference::SameBits(copy, bytes));
}

}  // namespace
}  // namespace gradkv
