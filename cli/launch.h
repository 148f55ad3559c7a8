#ifndef GRADKV_CLI_LAUNCH_H_
#define GRADKV_CLI_LAUNCH_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/daemon_flags.h"
#include "cli/launch/layout.h"

namespace gradkv::cli {

struct LaunchOptions {
  LayoutFlags layout;
  DaemonArguments daemon;  // With a coordinator, this is one host of a cluster; else a trial.
  std::string job = "default";
  std::vector<std::string> command;
  bool prefix_stdout = true;
};

// Runs daemons and workers, and returns the exit code. Call it before the process has a second
// thread.
absl::StatusOr<int> Launch(const LaunchOptions& options);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_LAUNCH_H_
