#ifndef GRADKV_TENSOR_KERNELS_H_
#define GRADKV_TENSOR_KERNELS_H_

// SIMD arithmetic on host memory. Every function gives the same bits on every CPU, takes pointers
// of any alignment, and computes half precision in float32, rounding once to nearest even.
// CPUs differ in which NaN they pass on, so every computed NaN is the positive quiet one with no
// payload.

#include <cstddef>
#include <span>

#include "absl/strings/cord.h"
#include "tensor/dtype.h"

namespace gradkv {

struct Term {
  const std::byte* data;
  double scale;  // 1 for integers.
};

// Writes Σ scale·data, added in the order given, to every output, in one pass. An output may be
// the very memory of a term. One term of scale 1 is copied bit for bit; no terms give zeros.
void Combine(DType dtype, size_t count, std::span<const Term> terms,
             std::span<std::byte* const> outputs);

struct CordTerm {
  absl::Cord data;
  double scale;
};

// Combine(), straight from Cords of `count` elements each, whose pieces may split elements.
void CombineCords(DType dtype, size_t count, std::span<const CordTerm> terms, std::byte* output,
                  std::byte* second_output = nullptr);

// Between float32 and any floating-point dtype.
void ConvertFromFloat(const float* from, size_t count, DType dtype, std::byte* to);
void ConvertToFloat(DType dtype, const std::byte* from, size_t count, float* to);

}  // namespace gradkv

#endif  // GRADKV_TENSOR_KERNELS_H_
