#include "cli/launch/supervisor.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <set>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "cli/launch/guard.h"
#include "cli/launch/poll_until.h"
#include "cli/signal_set.h"
#include "cli/text.h"
#include "tensor/status_macros.h"

namespace gradkv::cli {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(5);
constexpr absl::Duration kTimeToReport = absl::Seconds(2);         // From a failure to SIGTERM.
constexpr absl::Duration kTimeToExit = absl::Seconds(5);           // From SIGTERM to SIGKILL.
constexpr absl::Duration kTimeToFollow = absl::Milliseconds(500);  // For a worker's children.
constexpr absl::Duration kSilentWait = absl::Seconds(3);
constexpr int kOutputLostCode = 128 + SIGPIPE;

}  // namespace

Supervisor::Supervisor(std::filesystem::path folder) : folder_(std::move(folder)) {
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  signals_ = signalfd(-1, &blocked, SFD_CLOEXEC);
  messages_ = stderr_.AddPipe("").value_or(STDERR_FILENO);
  if (signals_ < 0) Fail(1, absl::ErrnoToStatus(errno, "cannot watch signals").message());
}

absl::Status Supervisor::StartDaemon(const std::string& name, const Command& command) {
  GRADKV_ASSIGN_OR_RETURN(const pid_t pid, Start(name, command, /*prefix_stdout=*/true));
  daemons_[pid] = name;
  if (!first_daemon_) first_daemon_ = pid;
  return absl::OkStatus();
}

absl::Status Supervisor::StartWorker(const std::string& name, const Command& command,
                                     bool prefix_stdout) {
  GRADKV_ASSIGN_OR_RETURN(const pid_t pid, Start(name, command, prefix_stdout));
  workers_[pid] = name;
  return absl::OkStatus();
}

absl::StatusOr<pid_t> Supervisor::Start(const std::string& name, const Command& command,
                                        bool prefix_stdout) {
  const std::string prefix = absl::StrCat("[", name, "] ");
  GRADKV_ASSIGN_OR_RETURN(const int out, stdout_.AddPipe(prefix_stdout ? prefix : ""));
  const absl::Cleanup close_out = [out] { close(out); };
  GRADKV_ASSIGN_OR_RETURN(const int err, stderr_.AddPipe(prefix));
  const absl::Cleanup close_err = [err] { close(err); };
  return Spawn(command, out, err);
}

bool Supervisor::Await(const std::function<bool()>& done, absl::Time deadline) {
  while (!failed() && absl::Now() < deadline) {
    if (done()) return true;
    HandleNextEvent(absl::Now() + kPollInterval);
  }
  return false;
}

void Supervisor::Fail(int exit_code, std::string_view why) {
  if (!failed()) exit_code_ = exit_code;
  if (!why.empty()) Say(why);
}

void Supervisor::Say(std::string_view message) {
  dprintf(messages_, "gradkv: %s\n", Printable(message).c_str());
}

int Supervisor::Finish() {
  StopWorkers();
  StopOrphans();
  StopDaemons();
  CleanUp(folder_);
  return DrainOutput();
}

void Supervisor::HandleEventsUntil(const std::function<bool()>& done, absl::Time deadline) {
  while (!done() && absl::Now() < deadline) HandleNextEvent(deadline);
}

void Supervisor::HandleNextEvent(absl::Time deadline) {
  // With no events asked for, poll still reports a pipe that has lost its reader.
  std::array<pollfd, 2> watched = {
      {{.fd = signals_, .events = POLLIN}, {.fd = output_lost_ ? -1 : STDOUT_FILENO}}};
  if (!PollUntil(watched, deadline)) return;
  signalfd_siginfo info{};
  if (watched[0].revents != 0 && read(signals_, &info, sizeof(info)) > 0) {
    OnSignal(static_cast<int>(info.ssi_signo), static_cast<pid_t>(info.ssi_pid));
  } else if (watched[1].revents != 0) {
    OnOutputLost();
  }
}

void Supervisor::OnSignal(int signal, pid_t sender) {
  if (signal == SIGCHLD) {
    // Exits that come close together share one signal, whose sender was the first of them.
    int status = 0;
    if (waitpid(sender, &status, WNOHANG) > 0) OnExit(sender, status);
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) OnExit(pid, status);
  } else if (signal == kGuardLostSignal) {
    CleanUp(folder_);
    _exit(1);
  } else if (signal == SIGPIPE) {
    OnOutputLost();
  } else if (signal == SIGUSR1 || signal == SIGUSR2) {
    // Not to the group: these would kill a worker's children, which expect no such thing.
    for (const auto& [pid, name] : workers_) kill(pid, signal);
  } else if (workers_.empty()) {
    Fail(128 + signal, "");
  } else {
    for (const auto& [pid, name] : workers_) kill(-pid, signal);
  }
}

void Supervisor::OnExit(pid_t pid, int status) {
  if (const auto worker = workers_.extract(pid)) {
    if (status != 0 && !failed()) {
      Fail(ExitCode(status), absl::StrCat(worker.mapped(), " ", DescribeExit(status)));
    }
  } else if (const auto daemon = daemons_.extract(pid)) {
    if (!terminating_ && (status != 0 || !stopping_daemons_)) {
      Fail(1, absl::StrCat(daemon.mapped(), " ", DescribeExit(status)));
    }
  }
}

void Supervisor::OnOutputLost() {
  output_lost_ = true;
  Fail(kOutputLostCode, "");
}

void Supervisor::Terminate(const Processes& processes) {
  for (const auto& [pid, name] : processes) {
    kill(-pid, SIGTERM);
    kill(-pid, SIGCONT);  // A stopped process would not act on it.
  }
  HandleEventsUntil([&processes] { return processes.empty(); }, absl::Now() + kTimeToExit);
  for (const auto& [pid, name] : processes) {
    Say(absl::StrCat("killing ", name, ", which outlasted SIGTERM by ", kTimeToExit));
    kill(-pid, SIGKILL);
  }
}

void Supervisor::StopWorkers() {
  HandleEventsUntil([this] { return workers_.empty() || failed(); }, absl::InfiniteFuture());
  HandleEventsUntil([this] { return workers_.empty() || output_lost_; },
                    absl::Now() + kTimeToReport);
  Terminate(workers_);
}

// Such as the `tee` that a worker wrote to, or the trainer that a script was waiting for.
void Supervisor::StopOrphans() {
  const auto orphans = [this] {
    std::set<pid_t> children = Children();
    std::erase_if(children, [this](pid_t pid) { return daemons_.contains(pid); });
    return children;
  };
  HandleEventsUntil([&] { return orphans().empty(); }, absl::Now() + kTimeToFollow);
  std::set<pid_t> told;
  const auto all_gone = [&] {
    const std::set<pid_t> left = orphans();  // The end of one may have orphaned more.
    for (const pid_t pid : left) {
      if (told.insert(pid).second) kill(pid, SIGTERM);
    }
    return left.empty();
  };
  HandleEventsUntil(all_gone, absl::Now() + kTimeToExit);
  for (const pid_t pid : orphans()) kill(pid, SIGKILL);
}

void Supervisor::StopDaemons() {
  stopping_daemons_ = true;
  const absl::Time impatience = absl::Now() + kSilentWait;
  bool explained = false;
  const auto retire = [&](size_t remaining) {
    const auto done = [&] { return daemons_.size() <= remaining || failed(); };
    if (done()) return;
    for (const auto& [pid, name] : daemons_) {
      if (remaining == 0 || pid != first_daemon_) kill(pid, SIGUSR1);
    }
    HandleEventsUntil(done, impatience);
    if (!done() && !std::exchange(explained, true)) {
      Say("the workers here are done, but the job still needs this host's daemon; waiting for the "
          "job to end (interrupting now would fail it)");
    }
    HandleEventsUntil(done, absl::InfiniteFuture());
  };
  // The first is the others' coordinator, and they would warn of its loss.
  retire(1);
  retire(0);
  terminating_ = true;
  Terminate(daemons_);
}

int Supervisor::DrainOutput() {
  // Only a slow reader is left to wait for, so any signal may now end this process.
  sigset_t signals = SignalSet(kPassedSignals);
  sigaddset(&signals, kGuardLostSignal);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);

  if (const absl::Status status = stdout_.Drain(); !status.ok()) {
    Fail(kOutputLostCode, status.message());
  }
  close(messages_);
  if (!stderr_.Drain().ok()) Fail(kOutputLostCode, "");
  return exit_code_;
}

}  // namespace gradkv::cli
