#include "client/arguments.h"

#include <utf8_validity.h>

#include <cstddef>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "tensor/status.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

constexpr size_t kLongestName = 1024;

std::string Quote(std::string_view name) {
  constexpr size_t kShownOfABadName = 40;
  if (CheckName(name).ok()) return absl::StrCat("\"", absl::Utf8SafeCHexEscape(name), "\"");
  return absl::StrCat("\"", absl::CHexEscape(name.substr(0, kShownOfABadName)),
                      name.size() > kShownOfABadName ? "...\"" : "\"");
}

}  // namespace

std::string Describe(std::string_view call, std::string_view name, uint64_t round) {
  std::string what = absl::StrCat(call, " of ", Quote(name));
  if (round > 0) absl::StrAppend(&what, ", round ", round);
  return what;
}

absl::Status CheckName(std::string_view name) {
  if (name.empty() || name.size() > kLongestName) {
    return absl::InvalidArgumentError(
        absl::StrCat("a name must have 1 to ", kLongestName, " bytes, but this has ", name.size()));
  }
  return CheckUtf8("the name", name);
}

absl::Status CheckUtf8(std::string_view what, std::string_view text) {
  if (utf8_range::IsStructurallyValid(text)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(what, " is not valid UTF-8"));
}

absl::Status CheckTimeout(std::optional<absl::Duration> timeout) {
  if (!timeout || *timeout > absl::ZeroDuration()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the timeout must be above 0, but is ", absl::FormatDuration(*timeout)));
}

absl::Status CheckTensor(const TensorSpec& spec, const void* data) {
  GRADKV_RETURN_IF_ERROR(spec.Validate());
  if (data != nullptr || spec.bytes() == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the data pointer of the ", spec.ToString(), " tensor is null"));
}

absl::Status CheckKeys(std::string_view call, std::span<const Key> keys) {
  absl::flat_hash_set<std::string_view> seen;
  for (const Key& key : keys) {
    absl::Status status = CheckName(key.name);
    if (!seen.insert(key.name).second) {
      status = absl::InvalidArgumentError("the key is in the list twice");
    }
    if (!status.ok()) return WithContext(Describe(call, key.name), status);
  }
  return absl::OkStatus();
}

}  // namespace gradkv::client
