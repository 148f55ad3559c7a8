#include "server/store/key_definition.h"

#include <cstdint>

#include "absl/strings/str_cat.h"

namespace gradkv {
namespace {

constexpr int64_t kMaxWidth = 1 << 20;

}  // namespace

absl::Status KeyDefinition::ValidateTable() const {
  if (!table) return absl::OkStatus();
  if (tensor.shape.size() != 1 || tensor.shape[0] < 1 || tensor.shape[0] > kMaxWidth ||
      IsInteger(tensor.dtype)) {
    return absl::InvalidArgumentError(
        absl::StrCat("a table's row must have a floating-point dtype and a width from 1 to ",
                     kMaxWidth, ", but is ", tensor.ToString()));
  }
  if (rule.staleness || rule.compression.active() || rule.group) {
    return absl::InvalidArgumentError("a table can have no staleness, compression or group");
  }
  return absl::OkStatus();
}

std::string KeyDefinition::DescribeShape() const {
  return table ? absl::StrCat("a table of ", tensor.ToString(), " rows") : tensor.ToString();
}

}  // namespace gradkv
