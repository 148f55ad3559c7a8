#ifndef GRADKV_CLIENT_ARGUMENTS_H_
#define GRADKV_CLIENT_ARGUMENTS_H_

// Checks of a caller's arguments, and the wording of their errors.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/options.h"
#include "tensor/spec.h"

namespace gradkv::client {

// How an error begins: `push of "w", round 3`. Round 0 is left out.
std::string Describe(std::string_view call, std::string_view name, uint64_t round = 0);

absl::Status CheckName(std::string_view name);

// Protobuf drops a whole stream over one string that is not UTF-8.
absl::Status CheckUtf8(std::string_view what, std::string_view text);

absl::Status CheckTimeout(std::optional<absl::Duration> timeout);

// `data` may be null if the tensor is empty.
absl::Status CheckTensor(const TensorSpec& spec, const void* data);

// Every name is valid, and none repeats. The error begins with `call`.
absl::Status CheckKeys(std::string_view call, std::span<const Key> keys);

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_ARGUMENTS_H_
