#ifndef GRADKV_PROTO_CONVERT_RULE_H_
#define GRADKV_PROTO_CONVERT_RULE_H_

// Between the wire's update rules and the code's own. FromProto validates.

#include <optional>

#include "absl/status/statusor.h"
#include "gradkv/v1/gradkv.pb.h"
#include "tensor/rule.h"

namespace gradkv {

v1::Reduce ToProto(Reduce reduce);
absl::StatusOr<Reduce> FromProto(v1::Reduce reduce);

v1::Optimizer ToProto(const Optimizer& optimizer);
absl::StatusOr<std::optional<Optimizer>> FromProto(const v1::Optimizer& optimizer, DType dtype);

v1::Compression ToProto(const Compression& compression);
absl::StatusOr<Compression> FromProto(const v1::Compression& compression, DType dtype);

v1::UpdateRule ToProto(const UpdateRule& rule);
absl::StatusOr<UpdateRule> FromProto(const v1::UpdateRule& rule, DType dtype);

v1::RowInit ToProto(const RowInit& init);
absl::StatusOr<RowInit> FromProto(const v1::RowInit& init);

}  // namespace gradkv

#endif  // GRADKV_PROTO_CONVERT_RULE_H_
