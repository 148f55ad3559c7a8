#ifndef GRADKV_CLI_BENCH_PATTERN_H_
#define GRADKV_CLI_BENCH_PATTERN_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tensor/dtype.h"

namespace gradkv::cli {

// Test data that differs by rank, element and round, and whose sum is exact in any order. It
// repeats after a prime number of elements, so that it is quick to write and to check, and yet a
// chunk in the wrong place shows.
class Pattern {
 public:
  static Pattern OfRank(DType dtype, int rank, int world_size, uint64_t round);
  static Pattern OfSum(DType dtype, int world_size, uint64_t round);

  void Fill(std::span<std::byte> tensor) const;
  size_t CountWrongElements(std::span<const std::byte> tensor) const;

 private:
  // The sum over the ranks from `first` up to `end`.
  Pattern(DType dtype, int first, int end, int world_size, uint64_t round);

  size_t element_size_;
  std::vector<std::byte> period_;
};

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_BENCH_PATTERN_H_
