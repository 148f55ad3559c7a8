#ifndef GRADKV_PROTO_CONVERT_H_
#define GRADKV_PROTO_CONVERT_H_

// Between the wire's messages and the code's own types. FromProto validates.

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gradkv/v1/gradkv.pb.h"
#include "proto/convert_rule.h"  // IWYU pragma: export
#include "tensor/spec.h"

namespace gradkv {

v1::TensorSpec ToProto(const TensorSpec& spec);
absl::StatusOr<TensorSpec> FromProto(const v1::TensorSpec& spec);

v1::Error ToProto(const absl::Status& status);
absl::Status FromProto(const v1::Error& error);  // OK for an absent one.

}  // namespace gradkv

#endif  // GRADKV_PROTO_CONVERT_H_
