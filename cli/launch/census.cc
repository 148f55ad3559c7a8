#include "cli/launch/census.h"

#include <algorithm>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cli/daemon_calls.h"
#include "gradkv/v1/gradkv.pb.h"

namespace gradkv::cli {
namespace {

// The launch handles no signal while it waits for an answer.
constexpr absl::Duration kTimeToAnswer = absl::Seconds(2);

absl::StatusOr<v1::StatusReply> Ask(const std::string& address,
                                    const CredentialFiles& credentials) {
  return GetStatus({.address = address, .credentials = credentials, .timeout = kTimeToAnswer});
}

// A daemon that is only slow may have some. One that is frozen soon leaves the cluster's list.
bool MayHaveElasticWorkers(const absl::StatusOr<v1::StatusReply>& status) {
  if (!status.ok()) return absl::IsDeadlineExceeded(status.status());
  return std::ranges::any_of(status->jobs(), [](const v1::JobStatus& job) {
    return job.elastic() && !job.local_ranks().empty();
  });
}

}  // namespace

std::optional<Census> TakeCensus(const std::vector<std::string>& addresses) {
  Census census;
  for (const std::string& address : addresses) {
    const absl::StatusOr<v1::StatusReply> status = Ask(address, {});
    if (!status.ok()) return std::nullopt;
    for (const v1::JobStatus& job : status->jobs()) {
      if (!job.elastic()) continue;
      census.workers += job.local_ranks_size();
      census.steps = std::max<uint64_t>(census.steps, job.steps());
    }
  }
  return census;
}

bool IsSameDaemon(const std::string& one, const std::string& other,
                  const CredentialFiles& credentials) {
  const auto first = GetStatus({.address = one, .credentials = credentials});
  const auto second = GetStatus({.address = other, .credentials = credentials});
  return first.ok() && second.ok() && first->self().id() == second->self().id();
}

bool IsNeeded(const std::string& address, bool coordinates, const CredentialFiles& credentials) {
  const absl::StatusOr<v1::StatusReply> own = Ask(address, {});
  if (!own.ok()) return coordinates && absl::IsDeadlineExceeded(own.status());
  const auto is_fixed_run = [](const v1::JobStatus& job) {
    return !job.elastic() && job.state() == v1::JobStatus::STATE_RUNNING;
  };
  const auto has_workers = [&](const v1::DaemonInfo& daemon) {
    return daemon.id() != own->self().id() &&
           MayHaveElasticWorkers(Ask(daemon.address(), credentials));
  };
  return std::ranges::any_of(own->jobs(), is_fixed_run) ||
         (coordinates && std::ranges::any_of(own->daemons(), has_workers));
}

}  // namespace gradkv::cli
