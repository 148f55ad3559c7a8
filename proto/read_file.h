#ifndef GRADKV_PROTO_READ_FILE_H_
#define GRADKV_PROTO_READ_FILE_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace gradkv {

// A longer file is cut off, so that a wrong path, such as /dev/zero, costs nothing. An error calls
// the file `name`.
absl::StatusOr<std::string> ReadAtMost(size_t bytes, const std::string& path,
                                       std::string_view name);

}  // namespace gradkv

#endif  // GRADKV_PROTO_READ_FILE_H_
