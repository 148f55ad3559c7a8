#ifndef GRADKV_TESTS_GPU_VERDICT_H_
#define GRADKV_TESTS_GPU_VERDICT_H_

// How a check ends: with one line for the script's table.

#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace gradkv::check {

inline void Say(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

inline void Pass(std::string_view what) { Say(absl::StrCat("PASSED: ", what)); }
inline void Skip(std::string_view why) { Say(absl::StrCat("SKIPPED: ", why)); }

[[noreturn]] inline void Fail(std::string_view why) {
  Say(absl::StrCat("FAILED: ", why));
  std::_Exit(1);
}

using Here = std::source_location;

inline void Must(const absl::Status& status, Here here = Here::current()) {
  if (!status.ok())
    Fail(absl::StrCat(status.message(), " (", here.file_name(), ":", here.line(), ")"));
}

inline void Must(cudaError_t error, Here here = Here::current()) {
  if (error != cudaSuccess) Must(absl::InternalError(cudaGetErrorString(error)), here);
}

template <typename T>
T Must(absl::StatusOr<T> result, Here here = Here::current()) {
  Must(result.status(), here);
  return *std::move(result);
}

}  // namespace gradkv::check

#endif  // GRADKV_TESTS_GPU_VERDICT_H_
