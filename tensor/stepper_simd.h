#ifndef GRADKV_TENSOR_STEPPER_SIMD_H_
#define GRADKV_TENSOR_STEPPER_SIMD_H_

// The loops behind tensor/stepper.h, each run on the best SIMD target that this CPU has.

#include <cstddef>

#include "tensor/dtype.h"
#include "tensor/stepper.h"

namespace gradkv::simd {

void Step(DType dtype, const Stepper::Factors& factors, size_t count, const std::byte* gradient,
          const Stepper::Memory& memory);

// sums[i] += data[i]²
void AddSquares(DType dtype, size_t count, const std::byte* data, double* sums);

}  // namespace gradkv::simd

#endif  // GRADKV_TENSOR_STEPPER_SIMD_H_
