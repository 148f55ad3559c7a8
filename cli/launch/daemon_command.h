#ifndef GRADKV_CLI_LAUNCH_DAEMON_COMMAND_H_
#define GRADKV_CLI_LAUNCH_DAEMON_COMMAND_H_

// From the daemons' flags as a launch got them, to the command of each of its `hosts` daemons.

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"
#include "cli/daemon_flags.h"
#include "cli/launch/process.h"
#include "proto/credentials.h"

namespace gradkv::cli {

// Empty for a flag that was not given.
std::string ValueOf(const DaemonArguments& arguments, const std::string& flag);

bool JoinsCluster(const DaemonArguments& arguments);

// With which the launch itself calls other daemons.
CredentialFiles CredentialsIn(const DaemonArguments& arguments);

// Finds what the daemons would refuse, so that it is said once and before anything runs.
absl::Status CheckDaemonArguments(const DaemonArguments& arguments, size_t hosts);

DaemonArguments WithLaunchDefaults(DaemonArguments arguments, size_t hosts);

// Whether the launch must make a token, because nothing else guards a trial's TCP.
bool LacksToken(const DaemonArguments& arguments, size_t hosts);

// It names the files that hold secrets, and has none of them.
absl::StatusOr<Command> DaemonCommand(DaemonArguments arguments, size_t host,
                                      const std::string& socket);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_LAUNCH_DAEMON_COMMAND_H_
