#ifndef GRADKV_TENSOR_DTYPE_H_
#define GRADKV_TENSOR_DTYPE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace gradkv {

enum class DType : uint8_t { kFloat32, kFloat64, kFloat16, kBFloat16, kInt32, kInt64 };

inline constexpr std::array kAllDTypes = {DType::kFloat32,  DType::kFloat64, DType::kFloat16,
                                          DType::kBFloat16, DType::kInt32,   DType::kInt64};

// How the workers' tensors become one.
enum class Reduce : uint8_t {
  kSum,   // Σ x over the workers whose weight is not 0. Integers wrap around.
  kMean,  // Σ weight·x / Σ weight. Refused for integers.
};

// The bits of one half-precision element. tensor/kernels.h converts them.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

constexpr size_t ElementSize(DType dtype) {
  constexpr std::array<size_t, kAllDTypes.size()> kSizes = {4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<size_t>(dtype)];
}

constexpr std::string_view Name(DType dtype) {
  constexpr std::array<std::string_view, kAllDTypes.size()> kNames = {
      "float32", "float64", "float16", "bfloat16", "int32", "int64"};
  return kNames[static_cast<size_t>(dtype)];
}

constexpr std::string_view Name(Reduce reduce) { return reduce == Reduce::kSum ? "sum" : "mean"; }

constexpr bool IsInteger(DType dtype) { return dtype == DType::kInt32 || dtype == DType::kInt64; }

// Overloaded on the C++ types that a tensor can hold.
constexpr DType DTypeOf(const float*) { return DType::kFloat32; }
constexpr DType DTypeOf(const double*) { return DType::kFloat64; }
constexpr DType DTypeOf(const Float16*) { return DType::kFloat16; }
constexpr DType DTypeOf(const BFloat16*) { return DType::kBFloat16; }
constexpr DType DTypeOf(const int32_t*) { return DType::kInt32; }
constexpr DType DTypeOf(const int64_t*) { return DType::kInt64; }

}  // namespace gradkv

#endif  // GRADKV_TENSOR_DTYPE_H_
