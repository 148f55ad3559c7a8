#include "cli/launch.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "cli/daemon_calls.h"
#include "cli/launch/census.h"
#include "cli/launch/elastic_run.h"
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

bool JoinsCluster(const DaemonArguments& arguments) {
  return arguments.contains("--coordinator") || arguments.contains("--etcd");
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
    } else if (options_.elastic) {
      return RunElastic();
    }
    return supervisor_.Finish();
  }

 private:
  std::string Socket(size_t host) const { return folder_ / absl::StrCat(host, ".sock"); }
  std::string AddressOf(size_t host) const { return "unix:" + Socket(host); }
  bool in_cluster() const { return JoinsCluster(options_.daemon); }

  std::string DaemonFlagValue(const std::string& name) const {
    const auto flag = options_.daemon.find(name);
    return flag == options_.daemon.end() ? "" : flag->second;
  }

  int RunElastic() {
    ElasticRun::Options run{
        .max_restarts = options_.max_restarts, .coordinates = coordinates_, .drains = in_cluster()};
    for (size_t host = 0; host < layout_.hosts.size(); ++host) {
      run.addresses.push_back(AddressOf(host));
    }
    const int verdict = ElasticRun(supervisor_, std::move(run)).Run();
    // After SIGUSR1, a daemon would stay for a job that only waits for its lost workers.
    const auto needed = [this] {
      return in_cluster() && IsNeeded(AddressOf(0), coordinates_, DaemonFlagValue("--token-file"));
    };
    const int exit_code = supervisor_.Finish({.signal = SIGTERM, .must_wait = needed});
    return exit_code != 0 ? exit_code : verdict;
  }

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
    if (options_.elastic && in_cluster()) {
      coordinates_ = options_.daemon.contains("--coordinator") &&
                     IsSameDaemon(DaemonFlagValue("--coordinator"), AddressOf(0),
                                  DaemonFlagValue("--token-file"));
    }
    for (size_t host = 1; host < hosts; ++host)
      GRADKV_RETURN_IF_ERROR(StartDaemon(host, arguments));
    return hosts > 1 ? AwaitFirstDaemon(hosts).status() : absl::OkStatus();
  }

  absl::Status StartDaemon(size_t host, DaemonArguments arguments) {
    arguments["--socket"] = Socket(host);
    // Another job must not come to need a daemon that goes with this launch.
    if (in_cluster()) arguments["--never-help"] = "";
    GRADKV_ASSIGN_OR_RETURN(const std::string program, ThisProgram());
    Command command{.words = ToWords(arguments)};
    command.words.insert(command.words.begin(), {program, "serve"});
    return supervisor_.Start(
        {.name = layout_.hosts.size() > 1 ? absl::StrCat("daemon ", host) : "daemon",
         .role = host == 0 ? Child::Role::kFirstDaemon : Child::Role::kDaemon,
         .command = command});
  }

  // Waits until it answers and lists this many daemons. Returns its TCP address.
  absl::StatusOr<std::string> AwaitFirstDaemon(size_t daemons) {
    absl::StatusOr<v1::StatusReply> status;
    const auto ready = [&] {
      status = GetStatus({.address = AddressOf(0), .timeout = absl::Seconds(1)});
      return status.ok() && std::cmp_greater_equal(status->daemons_size(), daemons);
    };
    if (supervisor_.Await(ready, absl::Now() + kStartTimeout)) return status->self().address();
    return absl::DeadlineExceededError(
        absl::StrCat("the daemons were not ready within ", kStartTimeout));
  }

  // Empty leaves it to the workers: two elastic runs that met under a name that nobody chose would
  // become one job.
  std::string JobName() const {
    if (!options_.job.empty()) return options_.job;
    if (!options_.elastic) return "default";
    return in_cluster() ? "" : "trial";
  }

  absl::Status StartWorkers() {
    Command command{.words = options_.command, .reads_stdin = true};
    if (!JobName().empty()) command.environment["GRADKV_JOB"] = JobName();
    command.environment["WORLD_SIZE"] = absl::StrCat(layout_.world_size);
    // Python holds back what it prints to a pipe.
    if (std::getenv("PYTHONUNBUFFERED") == nullptr) command.environment["PYTHONUNBUFFERED"] = "1";
    for (size_t host = 0; host < layout_.hosts.size(); ++host) {
      const auto [first_rank, workers] = layout_.hosts[host];
      command.environment["GRADKV_ADDRESS"] = AddressOf(host);
      command.environment["LOCAL_WORLD_SIZE"] = absl::StrCat(workers);
      for (int local_rank = 0; local_rank < workers; ++local_rank) {
        const std::string rank = absl::StrCat(first_rank + local_rank);
        command.environment["RANK"] = rank;
        command.environment["LOCAL_RANK"] = absl::StrCat(local_rank);
        // An elastic job's ranks change, so they cannot name its workers.
        GRADKV_RETURN_IF_ERROR(
            supervisor_.Start({.name = (options_.elastic ? "worker " : "rank ") + rank,
                               .command = command,
                               .prefix_stdout = options_.prefix_stdout}));
        command.reads_stdin = false;
      }
    }
    return absl::OkStatus();
  }

  const LaunchOptions& options_;
  const Layout& layout_;
  const std::filesystem::path folder_;
  Supervisor supervisor_;
  bool coordinates_ = true;  // For an elastic launch: its first daemon is the coordinator.
};

// Finds what the daemons would refuse, so that it is said once and before anything runs.
absl::Status CheckDaemonArguments(const DaemonArguments& arguments) {
  if (const auto file = arguments.find("--topology");
      file != arguments.end() && file->second == "-") {
    return absl::InvalidArgumentError("--topology: standard input goes to a worker; give a file");
  }
  GRADKV_ASSIGN_OR_RETURN(const DaemonSettings settings, ParseDaemonArguments(arguments));
  const Config& config = settings.config;
  if (!JoinsCluster(arguments) && (config.listen || config.advertise)) {
    return absl::InvalidArgumentError(
        "--listen and --advertise need --coordinator or --etcd; a trial cluster stays on loopback");
  }
  return config.Validate();
}

absl::StatusOr<Layout> ChooseLayout(const LaunchOptions& options) {
  if (!JoinsCluster(options.daemon)) return Layout::ForTrial(options.layout);
  return options.elastic ? Layout::ForOneElasticHost(options.layout)
                         : Layout::ForOneHostOfCluster(options.layout);
}

}  // namespace

absl::StatusOr<int> Launch(const LaunchOptions& options) {
  if (options.command.empty()) {
    return absl::InvalidArgumentError("launch needs the workers' command after --");
  }
  GRADKV_ASSIGN_OR_RETURN(const Layout layout, ChooseLayout(options));
  GRADKV_RETURN_IF_ERROR(CheckDaemonArguments(options.daemon));
  return RunGuarded(
      [&](const std::filesystem::path& folder) { return Launcher(options, layout, folder).Run(); });
}

}  // namespace gradkv::cli
