#ifndef GRADKV_TESTS_END_TO_END_VALUES_H_
#define GRADKV_TESTS_END_TO_END_VALUES_H_

// Tensors of any dtype as plain numbers.

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tensor/tensor.h"

namespace gradkv {

using Floats = std::vector<float>;
using Numbers = std::vector<double>;

// Enough float32 elements for several chunks of the default size, and for shared memory.
inline constexpr int64_t kLarge = 300'000;

void Assign(const TensorView& tensor, const Numbers& numbers);
Numbers NumbersOf(const ConstTensorView& tensor);
std::string BitsOf(const ConstTensorView& tensor);

Tensor Filled(const TensorSpec& spec, double number);
testing::AssertionResult AllEqual(const ConstTensorView& tensor, double number);

}  // namespace gradkv

#endif  // GRADKV_TESTS_END_TO_END_VALUES_H_
