#ifndef GRADKV_CLI_STATUS_H_
#define GRADKV_CLI_STATUS_H_

#include "absl/status/status.h"
#include "cli/daemon_calls.h"

namespace gradkv::cli {

// The flags of the same names.
struct StatusOptions {
  Endpoint endpoint;
  bool local = false;
  int keys = 5;
  bool json = false;
};

absl::Status PrintStatus(const StatusOptions& options);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_STATUS_H_
