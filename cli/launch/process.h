#ifndef GRADKV_CLI_LAUNCH_PROCESS_H_
#define GRADKV_CLI_LAUNCH_PROCESS_H_

// Starting and ending child processes.

#include <sys/types.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace gradkv::cli {

struct Command {
  std::vector<std::string> words;                  // The first is looked up in PATH.
  std::map<std::string, std::string> environment;  // On top of this process's.
  bool reads_stdin = false;
};

// Starts a child that leads a process group of its own and is killed if the calling thread ends.
// NotFound if there is no such program.
absl::StatusOr<pid_t> Spawn(const Command& command, int stdout_fd, int stderr_fd);

// These two take a status from waitpid.
int ExitCode(int status);              // 128 + N for signal N, as a shell has it.
std::string DescribeExit(int status);  // "exited with code 3"

std::set<pid_t> Children();

// Kills and reaps every child but the spared ones. A subreaper inherits the children of each that
// dies, so in one this ends all descendants, whatever group or session they have moved to.
void KillDescendants(const std::set<pid_t>& spared = {});

// Kills what is left of the process group of a child that has been reaped.
void KillOrphansOf(pid_t child);

// The path of the running `gradkv`.
absl::StatusOr<std::string> ThisProgram();

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_LAUNCH_PROCESS_H_
