#include "cli/launch.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "cli/daemon_calls.h"
#include "cli/launch/guard.h"
#include "cli/launch/process.h"
#include "cli/launch/supervisor.h"
#include "gradkv/v1/gradkv.pb.h"
#include "tensor/status_macros.h"

namespace gradkv::cli {
namespace {

constexpr absl::Duration kStartTimeout = absl::Seconds(60);

absl::Status WriteRandomToken(const std::string& path) {
  std::array<char, 24> bytes{};
  if (getentropy(bytes.data(), bytes.size()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make a token");
  }
  std::ofstream file(path);
  file << absl::BytesToHexString({bytes.data(), bytes.size()}) << std::flush;
  return file ? absl::OkStatus() : absl::ErrnoToStatus(errno, "cannot write " + path);
}

// Brings up the daemons and then the workers, and leaves the rest to the supervisor.
class Launcher {
 public:
  Launcher(const LaunchOptions& options, const Layout& layout, const std::filesystem::path& folder)
      : options_(options), layout_(layout), folder_(folder), supervisor_(folder) {}

  int Run() {
    if (const absl::Status daemons = StartDaemons(); !daemons.ok()) {
      if (!supervisor_.failed()) supervisor_.Fail(1, daemons.message());
    } else if (const absl::Status workers = StartWorkers(); !workers.ok()) {
      supervisor_.Fail(absl::IsNotFound(workers) ? 127 : 126, workers.message());
    }
    return supervisor_.Finish();
  }

 private:
  std::string Socket(size_t host) const { return folder_ / absl::StrCat(host, ".sock"); }

  absl::Status StartDaemons() {
    DaemonArguments arguments = options_.daemon;
    arguments.try_emplace("--log-level", "warn");
    const size_t hosts = layout_.hosts.size();
    if (hosts > 1) {
      arguments["--listen"] = "127.0.0.1:0";
      if (!arguments.contains("--token-file") && !arguments.contains("--insecure")) {
        GRADKV_RETURN_IF_ERROR(WriteRandomToken(arguments["--token-file"] = folder_ / "token"));
      }
    }
    GRADKV_RETURN_IF_ERROR(StartDaemon(0, arguments));
    GRADKV_ASSIGN_OR_RETURN(arguments["--coordinator"], AwaitFirstDaemon(0));
    for (size_t host = 1; host < hosts; ++host)
      GRADKV_RETURN_IF_ERROR(StartDaemon(host, arguments));
    return hosts > 1 ? AwaitFirstDaemon(hosts).status() : absl::OkStatus();
  }

  absl::Status StartDaemon(size_t host, DaemonArguments arguments) {
    arguments["--socket"] = Socket(host);
    // Another job must not come to need a daemon that goes with this launch.
    if (options_.daemon.contains("--coordinator")) arguments["--never-help"] = "";
    GRADKV_ASSIGN_OR_RETURN(const std::string program, ThisProgram());
    Command command{.words = ToWords(arguments)};
    command.words.insert(command.words.begin(), {program, "serve"});
    return supervisor_.StartDaemon(
        layout_.hosts.size() > 1 ? absl::StrCat("daemon ", host) : "daemon", command);
  }

  // Waits until it answers and lists this many daemons. Returns its TCP address.
  absl::StatusOr<std::string> AwaitFirstDaemon(size_t daemons) {
    absl::StatusOr<v1::StatusReply> status;
    const auto ready = [&] {
      status = GetStatus({.address = "unix:" + Socket(0), .timeout = absl::Seconds(1)});
      return status.ok() && std::cmp_greater_equal(status->daemons_size(), daemons);
    };
    if (supervisor_.Await(ready, absl::Now() + kStartTimeout)) return status->self().address();
    return absl::DeadlineExceededError(
        absl::StrCat("the daemons were not ready within ", kStartTimeout));
  }

  absl::Status StartWorkers() {
    Command command{.words = options_.command, .reads_stdin = true};
    command.environment["GRADKV_JOB"] = options_.job;
    command.environment["WORLD_SIZE"] = absl::StrCat(layout_.world_size);
    // Python holds back what it prints to a pipe.
    if (std::getenv("PYTHONUNBUFFERED") == nullptr) command.environment["PYTHONUNBUFFERED"] = "1";
    for (size_t host = 0; host < layout_.hosts.size(); ++host) {
      const auto [first_rank, workers] = layout_.hosts[host];
      command.environment["GRADKV_ADDRESS"] = "unix:" + Socket(host);
      command.environment["LOCAL_WORLD_SIZE"] = absl::StrCat(workers);
      for (int local_rank = 0; local_rank < workers; ++local_rank) {
        const std::string rank = absl::StrCat(first_rank + local_rank);
        command.environment["RANK"] = rank;
        command.environment["LOCAL_RANK"] = absl::StrCat(local_rank);
        GRADKV_RETURN_IF_ERROR(
            supervisor_.StartWorker("rank " + rank, command, options_.prefix_stdout));
        command.reads_stdin = false;
      }
    }
    return absl::OkStatus();
  }

  const LaunchOptions& options_;
  const Layout& layout_;
  const std::filesystem::path folder_;
  Supervisor supervisor_;
};

// Finds what the daemons would refuse, so that it is said once and before anything runs.
absl::Status CheckDaemonArguments(const DaemonArguments& arguments) {
  if (const auto file = arguments.find("--topology");
      file != arguments.end() && file->second == "-") {
    return absl::InvalidArgumentError("--topology: standard input goes to a worker; give a file");
  }
  GRADKV_ASSIGN_OR_RETURN(const DaemonSettings settings, ParseDaemonArguments(arguments));
  const Config& config = settings.config;
  if (!config.coordinator && (config.listen || config.advertise)) {
    return absl::InvalidArgumentError(
        "--listen and --advertise need --coordinator; a trial cluster stays on loopback");
  }
  return config.Validate();
}

}  // namespace

absl::StatusOr<int> Launch(const LaunchOptions& options) {
  if (options.command.empty()) {
    return absl::InvalidArgumentError("launch needs the workers' command after --");
  }
  GRADKV_ASSIGN_OR_RETURN(const Layout layout, options.daemon.contains("--coordinator")
                                                   ? Layout::ForOneHostOfCluster(options.layout)
                                                   : Layout::ForTrial(options.layout));
  GRADKV_RETURN_IF_ERROR(CheckDaemonArguments(options.daemon));
  return RunGuarded(
      [&](const std::filesystem::path& folder) { return Launcher(options, layout, folder).Run(); });
}

}  // namespace gradkv::cli
