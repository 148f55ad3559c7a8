#ifndef GRADKV_TESTS_SOAK_REPORT_H_
#define GRADKV_TESTS_SOAK_REPORT_H_

// How a worker reads the job's state and tells the driver. Any error ends the process.

#include <cstdint>
#include <iostream>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/client.h"

namespace gradkv::soak {

// Makes a synchronous key minus the sum of all its rounds.
inline constexpr Sgd kTally{.lr = 1};

template <typename T>
T Checked(absl::StatusOr<T> result) {
  CHECK_OK(result);
  return *std::move(result);
}

// The line is out when this returns, since the process may be killed next.
void Report(std::string_view event, const auto&... words) {
  std::string line(event);
  (absl::StrAppend(&line, " ", words), ...);
  std::cout << line << '\n' << std::flush;
}

inline void ReportValues(std::string_view name, std::span<const double> values) {
  std::string words;
  for (const double value : values) absl::StrAppendFormat(&words, " %.17g", value);
  Report("state", name, words);
}

inline void ReportKey(Client& kv, std::string_view key) {
  ReportValues(key, Checked(kv.Pull(key).Wait()).values<double>());
}

inline Tensor FirstRows(Client& kv, std::string_view table, int64_t count) {
  std::vector<int64_t> ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  return Checked(kv.PullRows(table, ids).Wait());
}

}  // namespace gradkv::soak

#endif  // GRADKV_TESTS_SOAK_REPORT_H_
