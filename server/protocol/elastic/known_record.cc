#include "server/protocol/elastic/known_record.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/protocol/elastic/succession.h"
#include "server/protocol/wording.h"

namespace gradkv {
namespace {

std::string DescribeSettings(const v1::Elastic& settings) {
  return absl::StrCat(
      "min_workers=", settings.min_workers(),
      settings.checkpoint().empty() ? "" : ", checkpoint=" + Quote(settings.checkpoint()),
      settings.every() == 0 ? "" : absl::StrCat(", every=", settings.every()));
}

}  // namespace

void KnownRecord::Update(const peer::JobRecord& record, std::span<const v1::DaemonInfo> daemons,
                         absl::Time now) {
  if (!reachable_.ok()) since_ = now;
  reachable_ = absl::OkStatus();
  record_ = record;
  daemons_.assign(daemons.begin(), daemons.end());
  const Daemons present = live();
  const std::map<uint64_t, absl::Time> before = std::exchange(absent_, {});
  for (const peer::View::Host& host : succession().view().hosts()) {
    const uint64_t daemon = host.daemon().id();
    if (!present.contains(daemon))
      absent_[daemon] = before.contains(daemon) ? before.at(daemon) : now;
  }
  if (!succession().has_view() || HasLiveMember(succession(), present)) {
    orphaned_at_.reset();
  } else if (!orphaned_at_) {
    orphaned_at_ = now;
  }
}

void KnownRecord::Lose(const absl::Status& why, absl::Time now) {
  if (reachable_.ok()) since_ = now;
  reachable_ = why;
  absent_.clear();
  orphaned_at_.reset();
}

absl::Status KnownRecord::Vet(const Application& application) const {
  // A run that is ending, or whose daemons are gone, is about to make way.
  if (!reachable_.ok() || succession().has_ending() || orphaned_at_) return absl::OkStatus();
  if (!record_.holders().empty() || !record_.waiting().empty()) {
    return absl::FailedPreconditionError(
        "a job that is not elastic has this name; give this run its own GRADKV_JOB");
  }
  if (application.rejoins != 0 && application.rejoins != succession().view().incarnation() &&
      application.elastic.checkpoint().empty()) {
    return absl::NotFoundError(
        "it has ended while this worker was away, and has no checkpoint to go on from");
  }
  if (succession().has_view())
    return CheckSameSettings(application.elastic, succession().view().elastic());
  for (const peer::Succession::Applicant& applicant : succession().applicants()) {
    if (live().contains(applicant.daemon()))
      return CheckSameSettings(application.elastic, applicant.elastic());
  }
  return absl::OkStatus();
}

absl::Status CheckSameSettings(const v1::Elastic& own, const v1::Elastic& others) {
  if (own.SerializeAsString() == others.SerializeAsString()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("this worker has ", DescribeSettings(own),
                                                 ", but the job has ", DescribeSettings(others)));
}

}  // namespace gradkv
