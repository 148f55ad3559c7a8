#include "cli/launch/guard.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <set>
#include <system_error>
#include <vector>

#include "cli/launch/process.h"
#include "cli/launch_folder.h"
#include "cli/signal_set.h"
#include "tensor/status_macros.h"

namespace gradkv::cli {
namespace {

void RemoveFolder(const std::filesystem::path& folder) {
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
}

// A pipe must never get the number of a standard stream that the caller had closed.
void FillStandardStreams() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

// Blocks the signals that the two processes wait for. Ignored ones get their default action back,
// for the workers to inherit; but under nohup, SIGHUP stays ignored.
sigset_t TakeSignals() {
  std::vector<int> signals = {SIGCHLD, SIGPIPE, kGuardLostSignal};
  for (const int signal : kPassedSignals) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (signal != SIGHUP || action.sa_handler != SIG_IGN) signals.push_back(signal);
  }
  const sigset_t set = BlockSignals(signals);
  for (const int signal : signals) std::signal(signal, SIG_DFL);
  return set;
}

// Returns the child's status from waitpid.
int PassSignalsUntilExit(pid_t child, const sigset_t& signals) {
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    int signal = 0;
    sigwait(&signals, &signal);
    if (signal != SIGCHLD) kill(child, signal);
  }
  return status;
}

}  // namespace

absl::StatusOr<int> RunGuarded(const std::function<int(const std::filesystem::path&)>& body) {
  FillStandardStreams();
  const sigset_t signals = TakeSignals();
  const std::set<pid_t> not_ours = Children();  // Such as the `tee` of a shell's `> >(tee log)`.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  GRADKV_ASSIGN_OR_RETURN(const std::filesystem::path folder, MakeLaunchFolder());

  const pid_t guard = getpid();
  const pid_t child = fork();
  if (child == 0) {
    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, kGuardLostSignal);
    if (getppid() != guard) kill(getpid(), kGuardLostSignal);
    _exit(body(folder));
  }
  if (child < 0) {
    absl::Status failure = absl::ErrnoToStatus(errno, "cannot start a process");
    RemoveFolder(folder);
    return failure;
  }
  const int status = PassSignalsUntilExit(child, signals);
  if (WIFSIGNALED(status)) KillDescendants(not_ours);
  RemoveFolder(folder);
  return ExitCode(status);
}

void CleanUp(const std::filesystem::path& folder) {
  KillDescendants();
  RemoveFolder(folder);
}

}  // namespace gradkv::cli
