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
#include "cli/launch/daemon_command.h"
#include "cli/launch/elastic_run.h"
#include "cli/launch/guard.h"
#include "cli/launch/process.h"
#include "cli/launch/supervisor.h"
#include "cli/launch_folder.h"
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
      : options_(options),
        layout_(layout),
        folder_(folder),
        arguments_(WithLaunchDefaults(options.daemon, layout.hosts.size())),
        supervisor_(folder) {}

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
  std::string Socket(size_t host) const { return LaunchSocket(folder_, host); }
  std::string AddressOf(size_t host) const { return "unix:" + Socket(host); }
  bool in_cluster() const { return JoinsCluster(options_.daemon); }

  int RunElastic() {
    ElasticRun::Options run{
        .max_restarts = options_.max_restarts, .coordinates = coordinates_, .drains = in_cluster()};
    for (size_t host = 0; host < layout_.hosts.size(); ++host) {
      run.addresses.push_back(AddressOf(host));
    }
    const int verdict = ElasticRun(supervisor_, std::move(run)).Run();
    // After SIGUSR1, a daemon would stay for a job that only waits for its lost workers.
    const auto needed = [this] {
      return in_cluster() && IsNeeded(AddressOf(0), coordinates_, CredentialsIn(arguments_));
    };
    const int exit_code = supervisor_.Finish({.signal = SIGTERM, .must_wait = needed});
    return exit_code != 0 ? exit_code : verdict;
  }

  absl::Status StartDaemons() {
    const size_t hosts = layout_.hosts.size();
    if (LacksToken(arguments_, hosts)) {
      GRADKV_RETURN_IF_ERROR(WriteRandomToken(arguments_["--token-file"] = folder_ / "token"));
    }
    GRADKV_RETURN_IF_ERROR(StartDaemon(0));
    GRADKV_ASSIGN_OR_RETURN(const std::string first, AwaitFirstDaemon(0));
    if (options_.elastic && in_cluster()) {
      coordinates_ =
          arguments_.contains("--coordinator") &&
          IsSameDaemon(arguments_["--coordinator"], AddressOf(0), CredentialsIn(arguments_));
    }
    if (hosts == 1) return absl::OkStatus();
    GRADKV_RETURN_IF_ERROR(CheckTls(first));
    arguments_["--coordinator"] = first;
    for (size_t host = 1; host < hosts; ++host) GRADKV_RETURN_IF_ERROR(StartDaemon(host));
    return AwaitFirstDaemon(hosts).status();
  }

  // The other daemons would try for ever with a certificate that does not fit.
  absl::Status CheckTls(const std::string& address) const {
    if (!arguments_.contains("--tls-cert")) return absl::OkStatus();
    return GetStatus({address, CredentialsIn(arguments_), kStartTimeout}).status();
  }

  absl::Status StartDaemon(size_t host) {
    GRADKV_ASSIGN_OR_RETURN(Command command, DaemonCommand(arguments_, host, Socket(host)));
    return supervisor_.Start(
        {.name = layout_.hosts.size() > 1 ? absl::StrCat("daemon ", host) : "daemon",
         .role = host == 0 ? Child::Role::kFirstDaemon : Child::Role::kDaemon,
         .command = std::move(command),
         .prefix_stderr = ValueOf(arguments_, "--log-format") != "json"});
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
  DaemonArguments arguments_;
  Supervisor supervisor_;
  bool coordinates_ = true;  // For an elastic launch: its first daemon is the coordinator.
};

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
  GRADKV_RETURN_IF_ERROR(CheckDaemonArguments(options.daemon, layout.hosts.size()));
  return RunGuarded(
      [&](const std::filesystem::path& folder) { return Launcher(options, layout, folder).Run(); });
}

}  // namespace gradkv::cli
