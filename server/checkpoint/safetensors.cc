#include "server/checkpoint/safetensors.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"
#include "proto/json_string.h"
#include "tensor/buffer.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

namespace json = google::protobuf::json;
using google::protobuf::Struct;
using google::protobuf::Value;

constexpr std::array<std::string_view, kAllDTypes.size()> kDTypeNames = {"F32",  "F64", "F16",
                                                                         "BF16", "I32", "I64"};

// JSON's numbers are read as doubles. Only an empty tensor can have a larger dimension.
constexpr int64_t kMaxInteger = int64_t{1} << 53;

// Protobuf would print large integers with an exponent, which safetensors refuses.
absl::StatusOr<std::string> Describe(const std::string& name, const TensorSpec& spec,
                                     size_t offset) {
  const std::string quoted = JsonString(name);
  if (std::ranges::any_of(spec.shape, [](int64_t size) { return size > kMaxInteger; })) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot save ", quoted, ": ", spec.ToString(), " has a dimension over 2^53"));
  }
  return absl::StrCat(quoted, R"(:{"dtype":")", kDTypeNames[static_cast<size_t>(spec.dtype)],
                      R"(","shape":[)", absl::StrJoin(spec.shape, ","), R"(],"data_offsets":[)",
                      offset, ",", offset + spec.bytes(), "]}");
}

const Value& MemberOf(const Value& object, const char* name) {
  const auto& members = object.struct_value().fields();
  const auto found = members.find(name);
  return found == members.end() ? Value::default_instance() : found->second;
}

std::optional<std::vector<int64_t>> IntegersOf(const Value& list) {
  if (!list.has_list_value()) return std::nullopt;
  std::vector<int64_t> integers;
  for (const Value& element : list.list_value().values()) {
    const double number = element.has_number_value() ? element.number_value() : -1;
    if (!(number >= 0 && number <= kMaxInteger && number == std::floor(number))) {
      return std::nullopt;
    }
    integers.push_back(static_cast<int64_t>(number));
  }
  return integers;
}

std::optional<Field> TensorOf(const Value& description, const absl::Cord& data) {
  const auto dtype = std::ranges::find(kDTypeNames, MemberOf(description, "dtype").string_value());
  const auto shape = IntegersOf(MemberOf(description, "shape"));
  const auto offsets = IntegersOf(MemberOf(description, "data_offsets"));
  if (dtype == kDTypeNames.end() || !shape || !offsets || offsets->size() != 2) return std::nullopt;
  const TensorSpec spec = {kAllDTypes[dtype - kDTypeNames.begin()], *shape};
  const size_t begin = offsets->front();
  const size_t end = offsets->back();
  if (!spec.Validate().ok() || begin + spec.bytes() != end || end > data.size()) {
    return std::nullopt;
  }
  return Field{spec, data.Subcord(begin, spec.bytes())};
}

}  // namespace

absl::StatusOr<absl::Cord> EncodeSafetensors(const Fields& tensors) {
  std::vector<const Fields::value_type*> order;
  for (const auto& tensor : tensors) order.push_back(&tensor);
  std::ranges::stable_sort(order, std::greater(), [](const auto* tensor) {
    return ElementSize(tensor->second.spec.dtype);
  });
  std::vector<std::string> descriptions;
  absl::Cord file;
  for (const auto* tensor : order) {
    const auto& [name, field] = *tensor;
    GRADKV_ASSIGN_OR_RETURN(descriptions.emplace_back(), Describe(name, field.spec, file.size()));
    file.Append(field.data);
  }
  std::string header = absl::StrCat("{", absl::StrJoin(descriptions, ","), "}");
  const uint64_t length = (header.size() + 7) / 8 * 8;
  header.resize(length, ' ');
  header.insert(0, reinterpret_cast<const char*>(&length), sizeof(length));
  file.Prepend(std::move(header));
  return file;
}

absl::StatusOr<Fields> DecodeSafetensors(const absl::Cord& file) {
  uint64_t length = 0;
  CopyCord(file.Subcord(0, sizeof(length)), reinterpret_cast<std::byte*>(&length));
  Struct header;
  if (file.size() < sizeof(length) || length > file.size() - sizeof(length) ||
      !json::JsonStringToMessage(std::string(file.Subcord(sizeof(length), length)), &header).ok()) {
    return absl::DataLossError("it has no safetensors header");
  }
  const absl::Cord data = file.Subcord(sizeof(length) + length, file.size());
  Fields tensors;
  for (const auto& [name, description] : header.fields()) {
    if (name == "__metadata__") continue;
    std::optional<Field> tensor = TensorOf(description, data);
    if (!tensor) {
      return absl::DataLossError(
          absl::StrCat("its header is wrong about \"", absl::Utf8SafeCHexEscape(name), "\""));
    }
    tensors[name] = *std::move(tensor);
  }
  return tensors;
}

}  // namespace gradkv
