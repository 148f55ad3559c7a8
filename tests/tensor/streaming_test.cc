#include "tensor/streaming.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

namespace gradkv {
namespace {

TEST(CopyPastCaches, CopiesJustItsBytesAtAnyAlignment) {
  std::vector<uint8_t> from(256);
  std::iota(from.begin(), from.end(), 1);
  for (int offset = 0; offset < 64; ++offset) {
    for (int size = 0; size < 250; ++size) {
      std::vector<uint8_t> to(400), expected(400);
      std::copy_n(from.begin() + 3, size, expected.begin() + offset);
      CopyPastCaches(reinterpret_cast<std::byte*>(&to[offset]), &from[3], size);
      ASSERT_EQ(to, expected) << size << " bytes at " << offset;
    }
  }
}

}  // namespace
}  // namespace gradkv
