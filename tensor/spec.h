#ifndef GRADKV_TENSOR_SPEC_H_
#define GRADKV_TENSOR_SPEC_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tensor/dtype.h"
#include "tensor/rule.h"  // IWYU pragma: export

namespace gradkv {

// Row-major sizes. No dimensions means one element; a dimension of 0 means none.
using Shape = std::vector<int64_t>;

inline constexpr size_t kMaxDimensions = 32;
inline constexpr size_t kMaxTensorBytes = size_t{1} << 46;

struct TensorSpec {
  DType dtype = DType::kFloat32;
  Shape shape;

  // InvalidArgument for a negative dimension, or for more dimensions or bytes than the limits.
  absl::Status Validate() const;

  // These two need a valid spec.
  size_t elements() const;
  size_t bytes() const { return elements() * ElementSize(dtype); }

  std::string ToString() const;  // "float32[2, 3]"
  bool operator==(const TensorSpec&) const = default;
};

}  // namespace gradkv

#endif  // GRADKV_TENSOR_SPEC_H_
