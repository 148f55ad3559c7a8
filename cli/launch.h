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
  DaemonArguments daemon;  // With a coordinator or etcd, this is one host of a cluster.
  std::string job;         // Empty if none was given.
  std::vector<std::string> command;
  bool prefix_stdout = true;
  bool elastic = false;
  int max_restarts = 3;
};

// Runs daemons and workers, and returns the exit code. Call it before the process has a second
// thread.
absl::StatusOr<int> Launch(const LaunchOptions& options);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_LAUNCH_H_
