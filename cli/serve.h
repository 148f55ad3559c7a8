#ifndef GRADKV_CLI_SERVE_H_
#define GRADKV_CLI_SERVE_H_

#include "absl/status/status.h"
#include "cli/daemon_flags.h"

namespace gradkv::cli {

// Runs a daemon until SIGINT, after SIGTERM until it is drained, or after SIGUSR1 until no job
// needs it. Call it before the process has a second thread.
absl::Status Serve(const DaemonArguments& arguments);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_SERVE_H_
