#include "tensor/spec.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace gradkv {

absl::Status TensorSpec::Validate() const {
  if (shape.size() > kMaxDimensions) {
    return absl::InvalidArgumentError(
        absl::StrCat("the shape has ", shape.size(), " dimensions; the limit is ", kMaxDimensions));
  }
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    return absl::InvalidArgumentError(absl::StrCat(ToString(), " has a negative dimension"));
  }
  if (std::ranges::count(shape, 0) > 0) return absl::OkStatus();
  size_t total = ElementSize(dtype);
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(total, size, &total) || total > kMaxTensorBytes) {
      return absl::InvalidArgumentError(
          absl::StrCat(ToString(), " is over the limit of ", kMaxTensorBytes >> 40, " TiB"));
    }
  }
  return absl::OkStatus();
}

size_t TensorSpec::elements() const {
  size_t count = 1;
  for (const int64_t size : shape) count *= static_cast<size_t>(size);
  return count;
}

std::string TensorSpec::ToString() const {
  return absl::StrCat(Name(dtype), "[", absl::StrJoin(shape, ", "), "]");
}

}  // namespace gradkv
