#include "cli/bench/pattern.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "tensor/kernels.h"

namespace gradkv::cli {
namespace {

constexpr size_t kPeriod = 4099;

// Every whole number up to this one is exact in the dtype, and in a float.
int LargestExact(DType dtype) {
  if (dtype == DType::kBFloat16) return 1 << 8;
  return dtype == DType::kFloat16 ? 1 << 11 : 1 << 24;
}

template <typename Integer>
void ConvertToIntegers(const std::vector<float>& from, std::byte* to) {
  const std::vector<Integer> integers(from.begin(), from.end());
  std::memcpy(to, integers.data(), integers.size() * sizeof(Integer));
}

}  // namespace

Pattern Pattern::OfRank(DType dtype, int rank, int world_size, uint64_t round) {
  return {dtype, rank, rank + 1, world_size, round};
}

Pattern Pattern::OfSum(DType dtype, int world_size, uint64_t round) {
  return {dtype, 0, world_size, world_size, round};
}

Pattern::Pattern(DType dtype, int first, int end, int world_size, uint64_t round)
    : element_size_(ElementSize(dtype)), period_(kPeriod * element_size_) {
  // With more ranks than exact numbers, the values are -1, 0 and 1, and mostly cancel.
  const int largest = std::max(1, LargestExact(dtype) / world_size);
  std::vector<float> values(kPeriod);
  for (int rank = first; rank < end; ++rank) {
    std::mt19937 random(round * world_size + rank);
    for (float& value : values) {
      value += static_cast<float>(static_cast<int>(random() % (2 * largest + 1)) - largest);
    }
  }
  if (dtype == DType::kInt32) {
    ConvertToIntegers<int32_t>(values, period_.data());
  } else if (dtype == DType::kInt64) {
    ConvertToIntegers<int64_t>(values, period_.data());
  } else {
    ConvertFromFloat(values.data(), values.size(), dtype, period_.data());
  }
}

void Pattern::Fill(std::span<std::byte> tensor) const {
  for (size_t start = 0; start < tensor.size(); start += period_.size()) {
    std::memcpy(&tensor[start], period_.data(), std::min(period_.size(), tensor.size() - start));
  }
}

size_t Pattern::CountWrongElements(std::span<const std::byte> tensor) const {
  size_t wrong = 0;
  for (size_t start = 0; start < tensor.size(); start += period_.size()) {
    const size_t size = std::min(period_.size(), tensor.size() - start);
    if (std::memcmp(&tensor[start], period_.data(), size) == 0) continue;
    for (size_t at = 0; at < size; at += element_size_) {
      if (std::memcmp(&tensor[start + at], &period_[at], element_size_) != 0) ++wrong;
    }
  }
  return wrong;
}

}  // namespace gradkv::cli
