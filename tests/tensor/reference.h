#ifndef GRADKV_TESTS_TENSOR_REFERENCE_H_
#define GRADKV_TESTS_TENSOR_REFERENCE_H_

// Slow scalar arithmetic, written from the formats' definitions, to check the kernels against.

#include <cstddef>
#include <random>
#include <span>
#include <vector>

#include "absl/strings/cord.h"
#include "gtest/gtest.h"
#include "tensor/dtype.h"
#include "tensor/kernels.h"

namespace gradkv::reference {

using Bytes = std::vector<std::byte>;

double Get(DType dtype, const std::byte* data, size_t index);

// Rounds to nearest even. Any NaN becomes the positive quiet one.
void Set(DType dtype, double value, std::byte* data, size_t index);

// What Combine() promises for terms that are not just one of scale 1.
Bytes Sum(DType dtype, size_t count, std::span<const Term> terms);

// Ordinary numbers mixed with zeros, denormals, infinities, NaNs and arbitrary bits.
Bytes AwkwardElements(DType dtype, size_t count, std::mt19937& random);

// A copy in separately allocated pieces of 1 to `longest` bytes.
absl::Cord Fragment(std::span<const std::byte> bytes, size_t longest, std::mt19937& random);

testing::AssertionResult SameBits(std::span<const std::byte> actual,
                                  std::span<const std::byte> expected);

}  // namespace gradkv::reference

#endif  // GRADKV_TESTS_TENSOR_REFERENCE_H_
