#ifndef GRADKV_TENSOR_KERNELS_SIMD_H_
#define GRADKV_TENSOR_KERNELS_SIMD_H_

// The loops behind tensor/kernels.h, each run on the best SIMD target that this CPU has.

#include <cstddef>
#include <span>

#include "tensor/dtype.h"
#include "tensor/kernels.h"

namespace gradkv::simd {

// Combine() for at least one term.
void Sum(DType dtype, size_t count, std::span<const Term> terms,
         std::span<std::byte* const> outputs);

// For float32 and the two half-precision dtypes.
void Narrow(const float* from, size_t count, DType dtype, std::byte* to);
void Widen(DType dtype, const std::byte* from, size_t count, float* to);

}  // namespace gradkv::simd

#endif  // GRADKV_TENSOR_KERNELS_SIMD_H_
