#include "proto/convert.h"

#include "absl/strings/str_cat.h"
#include "tensor/status_macros.h"

namespace gradkv {

// The wire lists the dtypes in the order of DType, after "unspecified".
static_assert(v1::DType_MAX == kAllDTypes.size());

v1::TensorSpec ToProto(const TensorSpec& spec) {
  v1::TensorSpec result;
  result.set_dtype(static_cast<v1::DType>(static_cast<int>(spec.dtype) + 1));
  result.mutable_shape()->Assign(spec.shape.begin(), spec.shape.end());
  return result;
}

absl::StatusOr<TensorSpec> FromProto(const v1::TensorSpec& spec) {
  if (spec.dtype() == v1::DTYPE_UNSPECIFIED) {
    return absl::InvalidArgumentError("the tensor has no dtype");
  }
  if (!v1::DType_IsValid(spec.dtype())) {
    return absl::InvalidArgumentError(absl::StrCat("unknown dtype ", spec.dtype()));
  }
  TensorSpec result{kAllDTypes[spec.dtype() - 1], {spec.shape().begin(), spec.shape().end()}};
  GRADKV_RETURN_IF_ERROR(result.Validate());
  return result;
}

v1::Error ToProto(const absl::Status& status) {
  v1::Error error;
  error.set_code(static_cast<int>(status.code()));
  error.set_message(status.message());
  return error;
}

absl::Status FromProto(const v1::Error& error) {
  return {static_cast<absl::StatusCode>(error.code()), error.message()};
}

}  // namespace gradkv
