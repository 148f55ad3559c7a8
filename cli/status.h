#ifndef GRADKV_CLI_STATUS_H_
#define GRADKV_CLI_STATUS_H_

#include "absl/status/status.h"
#include "cli/daemon_calls.h"

namespace gradkv::cli {

absl::Status PrintStatus(const Endpoint& endpoint, bool json);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_STATUS_H_
