#include "cli/serve.h"

#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <memory>
#include <string>
#include <thread>

#include "cli/logs.h"
#include "cli/signal_set.h"
#include "server/server.h"
#include "tensor/status_macros.h"

namespace gradkv::cli {
namespace {

// Every worker takes two descriptors, and every segment of shared memory one.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

int NextSignal(const sigset_t& signals) {
  int signal = 0;
  sigwait(&signals, &signal);
  return signal;
}

void AwaitStop(Server& server, const sigset_t& signals) {
  const auto stop = [] { kill(getpid(), SIGINT); };
  int signal = NextSignal(signals);
  if (signal == SIGUSR1) {
    spdlog::info("stopping as soon as no job needs this daemon");
    server.WhenIdle(stop);
    while (signal == SIGUSR1) signal = NextSignal(signals);
  }
  if (signal == SIGTERM) {
    spdlog::info("draining; another SIGTERM stops this daemon at once");
    server.Drain(stop);
    while (NextSignal(signals) == SIGUSR1) continue;
  }
}

// gRPC waits without end for a write to a frozen process.
void ExitSoonWhateverHappens(const std::string& socket) {
  std::thread([socket] {
    std::this_thread::sleep_for(std::chrono::seconds(3));
    unlink(socket.c_str());
    unlink(DescriptorSocketPath(socket).c_str());
    _exit(0);
  }).detach();
}

}  // namespace

absl::Status Serve(const DaemonArguments& arguments) {
  GRADKV_ASSIGN_OR_RETURN(const DaemonSettings settings, ParseDaemonArguments(arguments));
  const sigset_t signals = BlockSignals(std::array{SIGINT, SIGTERM, SIGUSR1});
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // Under `ulimit -f`, only the call that goes beyond it fails.
  RaiseDescriptorLimit();
  LogToStderr(settings.log, {settings.config.token, settings.config.read_token});

  GRADKV_ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, Server::Start(settings.config));
  AwaitStop(*server, signals);
  spdlog::info("stopping");
  ExitSoonWhateverHappens(settings.config.socket);
  return absl::OkStatus();
}

}  // namespace gradkv::cli
