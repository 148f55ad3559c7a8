#ifndef GRADKV_SERVER_STORE_KEY_DEFINITION_H_
#define GRADKV_SERVER_STORE_KEY_DEFINITION_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "proto/convert.h"
#include "tensor/spec.h"
#include "tensor/status_macros.h"

namespace gradkv {

// What Init says of a key.
struct KeyDefinition {
  // For any message with the fields `tensor`, `rule` and `table`.
  static absl::StatusOr<KeyDefinition> Parse(const auto& message) {
    KeyDefinition result;
    GRADKV_ASSIGN_OR_RETURN(result.tensor, FromProto(message.tensor()));
    GRADKV_ASSIGN_OR_RETURN(result.rule, FromProto(message.rule(), result.tensor.dtype));
    if (message.has_table()) {
      GRADKV_ASSIGN_OR_RETURN(result.table, FromProto(message.table()));
    }
    GRADKV_RETURN_IF_ERROR(result.ValidateTable());
    return result;
  }

  void WriteTo(auto& message) const {
    *message.mutable_tensor() = ToProto(tensor);
    *message.mutable_rule() = ToProto(rule);
    if (table) *message.mutable_table() = ToProto(*table);
  }

  absl::Status ValidateTable() const;  // OK for a dense key.

  // Whether every host with workers has a full copy. Otherwise each part has one *home*.
  bool replicated() const { return !table && rule.mode == Mode::kSync; }

  // "float32[2, 3]", or "a table of float32[64] rows"
  std::string DescribeShape() const;
  bool SameShape(const KeyDefinition& other) const {
    return tensor == other.tensor && table.has_value() == other.table.has_value();
  }

  bool operator==(const KeyDefinition&) const = default;

  TensorSpec tensor;  // For a table, one row.
  UpdateRule rule;
  std::optional<RowInit> table;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_STORE_KEY_DEFINITION_H_
