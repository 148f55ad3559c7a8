#ifndef GRADKV_CLI_LAUNCH_GUARD_H_
#define GRADKV_CLI_LAUNCH_GUARD_H_

#include <array>
#include <csignal>
#include <filesystem>
#include <functional>

#include "absl/status/statusor.h"

namespace gradkv::cli {

inline constexpr std::array kPassedSignals = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};

// Tells the guarded process that its guard was killed.
inline constexpr int kGuardLostSignal = SIGPWR;

// A process cannot clean up after its own SIGKILL, so a launch is two, and each cleans up after
// the other. This one, the guard, makes a private temporary folder and runs `body` in a child: a
// subreaper in a session of its own, so that a signal to the guard's group misses it. The guard
// sends it the signals above, and returns its exit code.
//
// `body` starts with those signals, SIGCHLD and SIGPIPE blocked. On kGuardLostSignal it must call
// CleanUp and exit. Call this before the process has a second thread.
absl::StatusOr<int> RunGuarded(const std::function<int(const std::filesystem::path& folder)>& body);

// Kills all descendants and removes the folder.
void CleanUp(const std::filesystem::path& folder);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_LAUNCH_GUARD_H_
