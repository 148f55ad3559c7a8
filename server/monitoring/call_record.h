#ifndef GRADKV_SERVER_MONITORING_CALL_RECORD_H_
#define GRADKV_SERVER_MONITORING_CALL_RECORD_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace gradkv {

// A client's call that has been answered.
struct CallRecord {
  uint64_t session = 0;  // Counts from 1 on this daemon.
  std::string job;
  std::string caller;     // "rank 3", "worker 17" in an elastic job, or "reader 18".
  std::string_view verb;  // A literal.
  std::string name;
  size_t bytes = 0;

  absl::Time begun;  // By SteadyNow, once the request was whole.
  absl::Time ended;

  uint64_t round = 0;
  std::optional<int64_t> step;  // That it opened.
  absl::StatusCode code = absl::StatusCode::kOk;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_MONITORING_CALL_RECORD_H_
