#ifndef GRADKV_TENSOR_STATUS_H_
#define GRADKV_TENSOR_STATUS_H_

#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace gradkv {

// The same code, and "CONTEXT: message". OK stays OK.
inline absl::Status WithContext(std::string_view context, const absl::Status& status) {
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

}  // namespace gradkv

#endif  // GRADKV_TENSOR_STATUS_H_
