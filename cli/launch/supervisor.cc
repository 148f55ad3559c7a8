#include "cli/launch/supervisor.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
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
constexpr absl::Duration kRetirementInterval = absl::Milliseconds(250);
constexpr int kOutputLostCode = 128 + SIGPIPE;

}  // namespace

Supervisor::Supervisor(std::filesystem::path folder) : folder_(std::move(folder)) {
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  signals_ = signalfd(-1, &blocked, SFD_CLOEXEC);
  messages_ = stderr_.AddPipe("").value_or(STDERR_FILENO);
  if (signals_ < 0) Fail(1, absl::ErrnoToStatus(errno, "cannot watch signals").message());
}

absl::Status Supervisor::Start(const Child& child) {
  const std::string prefix = absl::StrCat("[", child.name, "] ");
  GRADKV_ASSIGN_OR_RETURN(const int out, stdout_.AddPipe(child.prefix_stdout ? prefix : ""));
  const absl::Cleanup close_out = [out] { close(out); };
  GRADKV_ASSIGN_OR_RETURN(const int err, stderr_.AddPipe(child.prefix_stderr ? prefix : ""));
  const absl::Cleanup close_err = [err] { close(err); };
  GRADKV_ASSIGN_OR_RETURN(const pid_t pid, Spawn(child.command, out, err));
  (child.role == Child::Role::kWorker ? workers_ : daemons_)[pid] = child;
  return absl::OkStatus();
}

std::vector<Child> Supervisor::Running() const {
  std::vector<Child> children;
  for (const Processes* processes : {&daemons_, &workers_}) {
    for (const auto& [pid, child] : *processes) children.push_back(child);
  }
  return children;
}

void Supervisor::PassStopSignal(int signal) {
  if (workers_.empty()) Fail(128 + signal, "");
  for (const auto& [pid, worker] : workers_) kill(-pid, signal);
}

void Supervisor::SignalDaemons(int signal) {
  for (const auto& [pid, daemon] : daemons_) kill(pid, signal);
}

void Supervisor::Discard(const std::string& name) {
  const auto worker = std::ranges::find_if(
      workers_, [&name](const auto& entry) { return entry.second.name == name; });
  kill(-worker->first, SIGTERM);
  workers_.erase(worker);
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

int Supervisor::Finish(const Retirement& retirement) {
  StopWorkers();
  StopOrphans();
  RetireDaemons(retirement);
  terminating_ = true;
  Terminate(daemons_, SIGINT);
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
    for (const auto& [pid, worker] : workers_) kill(pid, signal);
  } else if (deputy_ != nullptr) {
    deputy_->OnStopSignal(signal);
  } else {
    PassStopSignal(signal);
  }
}

void Supervisor::OnExit(pid_t pid, int status) {
  const auto entry = (workers_.contains(pid) ? workers_ : daemons_).extract(pid);
  if (!entry) return;
  const Child& child = entry.mapped();
  if (deputy_ != nullptr) return deputy_->OnExit(child, pid, status);
  const std::string news = absl::StrCat(child.name, " ", DescribeExit(status));
  if (child.role == Child::Role::kWorker) {
    if (status != 0 && !failed()) Fail(ExitCode(status), news);
    return;
  }
  // One that has just been restarted does not handle the signal yet.
  const bool retired =
      retiring_signal_ != 0 && (status == 0 || ExitCode(status) == 128 + retiring_signal_);
  if (!terminating_ && !retired) Fail(1, news);
}

void Supervisor::OnOutputLost() {
  output_lost_ = true;
  Fail(kOutputLostCode, "");
}

void Supervisor::Terminate(const Processes& processes, int signal) {
  for (const auto& [pid, child] : processes) {
    kill(-pid, signal);
    kill(-pid, SIGCONT);  // A stopped process would not act on it.
  }
  HandleEventsUntil([&processes] { return processes.empty(); }, absl::Now() + kTimeToExit);
  for (const auto& [pid, child] : processes) {
    Say(absl::StrCat("killing ", child.name, ", which outlasted ",
                     signal == SIGINT ? "SIGINT" : "SIGTERM", " by ", kTimeToExit));
    kill(-pid, SIGKILL);
  }
}

void Supervisor::StopWorkers() {
  HandleEventsUntil([this] { return workers_.empty() || failed(); }, absl::InfiniteFuture());
  HandleEventsUntil([this] { return workers_.empty() || output_lost_; },
                    absl::Now() + kTimeToReport);
  Terminate(workers_, SIGTERM);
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

void Supervisor::RetireDaemons(const Retirement& retirement) {
  retiring_signal_ = retirement.signal;
  absl::Time impatience = absl::Now() + kSilentWait;
  const auto await = [&](const std::function<bool()>& done) {
    while (!failed() && !done()) {
      if (absl::Now() >= impatience) {
        Say("the workers here are done, but the job still needs this host's daemon; waiting for "
            "the job to end (interrupting now would fail it)");
        impatience = absl::InfiniteFuture();
      }
      HandleNextEvent(absl::Now() + kRetirementInterval);
    }
  };
  await([&] { return !retirement.must_wait(); });
  // The first is the others' coordinator, and they would warn of its loss.
  for (const Child::Role role : {Child::Role::kDaemon, Child::Role::kFirstDaemon}) {
    const auto has_role = [role](const auto& entry) { return entry.second.role == role; };
    for (const auto& entry : daemons_) {
      if (!failed() && has_role(entry)) kill(entry.first, retirement.signal);
    }
    await([&] { return std::ranges::none_of(daemons_, has_role); });
  }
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
