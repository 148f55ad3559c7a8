#include "tests/end_to_end/cluster.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <thread>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "cli/daemon_calls.h"
#include "tests/end_to_end/checks.h"
#include "tests/end_to_end/values.h"

namespace gradkv {
namespace {

// A socket that is bound but does not listen keeps its port from strangers, while a daemon can
// still take it. So the coordinator's address is known before it starts, and survives a restart.
int HoldPort(int holder) {
  const int on = 1;
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  PCHECK(setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0);
  PCHECK(bind(holder, generic, size) == 0 && getsockname(holder, generic, &size) == 0);
  return ntohs(address.sin_port);
}

void AddUnlessGiven(Words& command, const std::string& flag, const std::string& value) {
  if (std::ranges::count(command, flag) == 0) command.insert(command.end(), {flag, value});
}

}  // namespace

Cluster::Cluster(ClusterOptions options)
    : options_(std::move(options)),
      port_holder_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)),
      coordinator_(absl::StrCat("127.0.0.1:", HoldPort(port_holder_))),
      daemons_(options_.daemons) {
  PCHECK(mkdtemp(folder_.data()) != nullptr);
  std::ofstream(Path("token")) << "token of " << folder_ << "\n";
  if (!options_.started) return;
  for (int host = 0; host < options_.daemons; ++host) {
    Start(host);
    if (host == 0) Eventually([&] { return TryStatus(0).ok() || daemon(0).Exited(); });
  }
  AwaitMembers();
}

Cluster::~Cluster() {
  for (int host = 0; host < options_.daemons; ++host) {
    if (daemons_[host] != nullptr && (testing::Test::HasFailure() || std::uncaught_exceptions())) {
      std::cerr << "---- daemon " << host << (daemon(host).Exited() ? " (exited)\n" : "\n")
                << daemon(host).Output();
    }
  }
  daemons_.clear();
  close(port_holder_);
  std::filesystem::remove_all(folder_);
}

void Cluster::Start(int host) {
  Words command = {options_.program, "serve", "--token-file", Path("token")};
  command.insert(command.end(), options_.flags.begin(), options_.flags.end());
  if (std::cmp_less(host, options_.own_flags.size())) {
    command.insert(command.end(), options_.own_flags[host].begin(), options_.own_flags[host].end());
  }
  AddUnlessGiven(command, "--socket", Path(absl::StrCat(host, ".sock")));
  AddUnlessGiven(command, "--listen", host == 0 ? coordinator_ : "127.0.0.1:0");
  if (host != 0) AddUnlessGiven(command, "--coordinator", coordinator_);
  AddUnlessGiven(command, "--progress-timeout", "60");
  daemons_[host] = nullptr;
  daemons_[host] = std::make_unique<Process>(command, Path(absl::StrCat(host, ".log")));
}

void Cluster::AwaitMembers() const {
  for (int host = 0; host < options_.daemons; ++host) {
    const auto sees_all = [&] {
      const absl::StatusOr<v1::StatusReply> status = TryStatus(host);
      return status.ok() && status->coordinator_error().empty() &&
             status->daemons_size() == options_.daemons;
    };
    if (!Eventually([&] { return sees_all() || daemon(host).Exited(); }) || daemon(host).Exited()) {
      throw std::runtime_error(
          absl::StrCat("daemon ", host, " does not see the cluster:\n", daemon(host).Output()));
    }
  }
}

std::string Cluster::UnixAddress(int host) const {
  return absl::StrCat("unix:", Path(absl::StrCat(host, ".sock")));
}

ConnectOptions Cluster::WorkerOptions(const Job& job, int rank) const {
  const int host = job.hosts.at(rank);
  return {
      .address = job.over_tcp.contains(rank) ? Status(host).self().address() : UnixAddress(host),
      .job = job.name,
      .rank = rank,
      .world_size = static_cast<int>(job.hosts.size()),
      .keep = job.keep,
      .token_file = Path("token"),
      .timeout = absl::Seconds(30)};
}

ConnectOptions Cluster::ReaderOptions(const Job& job, int host) const {
  return {.address = UnixAddress(host), .job = job.name, .reader = true};
}

absl::StatusOr<v1::StatusReply> Cluster::TryStatus(int host) const {
  return cli::GetStatus({.address = UnixAddress(host)});
}

v1::StatusReply Cluster::Status(int host) const { return TryStatus(host).value(); }

v1::JobStatus Cluster::JobOn(int host) const {
  const v1::StatusReply status = TryStatus(host).value_or(v1::StatusReply());
  return status.jobs().empty() ? v1::JobStatus() : status.jobs(0);
}

bool Cluster::BecomesEmpty() const {
  return Eventually([this] {
    for (int host = 0; host < options_.daemons; ++host) {
      const v1::StatusReply status = Status(host);
      if (status.memory_reserved() > 0 || !status.jobs().empty()) return false;
    }
    return true;
  });
}

void Cluster::RunRanks(const Job& job, const std::function<void(Client&)>& work) const {
  std::vector<std::jthread> threads;
  for (int rank = 0; std::cmp_less(rank, job.hosts.size()); ++rank) {
    if (job.elsewhere.contains(rank)) continue;
    threads.emplace_back([&, rank] {
      SCOPED_TRACE(absl::StrCat("rank ", rank, " of \"", job.name, "\""));
      EXPECT_NO_THROW(work(*Client::Connect(WorkerOptions(job, rank)).value()));
    });
  }
}

void Cluster::Run(const Job& job, const std::function<void(Client&)>& work) const {
  RunRanks(job, [&](Client& kv) {
    work(kv);
    EXPECT_OK(kv.Close());
  });
}

void Cluster::RunFailing(const Job& job, const std::function<void(Client&)>& work) const {
  RunRanks(job, [&](Client& kv) {
    work(kv);
    EXPECT_FALSE(kv.Close().ok());
  });
}

void Cluster::ExpectServes(const Job& job) const {
  Run(job, [](Client& kv) {
    const int world = kv.world_size();
    ASSERT_OK(kv.Init("w", Floats(kLarge, 100), {.optimizer = Sgd{1}}));
    Floats x(kLarge, static_cast<float>(kv.rank() + 1));
    ASSERT_OK(kv.PushPull("w", x, x));
    EXPECT_TRUE(AllEqual(x, 100 - 0.5 * world * (world + 1)));
  });
}

}  // namespace gradkv
