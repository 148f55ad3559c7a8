#ifndef GRADKV_SERVER_PROTOCOL_ELASTIC_KNOWN_RECORD_H_
#define GRADKV_SERVER_PROTOCOL_ELASTIC_KNOWN_RECORD_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/protocol/elastic/crew.h"
#include "server/protocol/roster.h"

namespace gradkv {

// The latest that one daemon has heard of a job's record, and since when.
class KnownRecord {
 public:
  void Update(const peer::JobRecord& record, std::span<const v1::DaemonInfo> daemons,
              absl::Time now);
  void Lose(const absl::Status& why, absl::Time now);  // What was known stays.

  const peer::JobRecord& record() const { return record_; }
  const peer::Succession& succession() const { return record_.elastic(); }
  Daemons live() const { return ById(daemons_); }

  const absl::Status& reachable() const { return reachable_; }
  absl::Time since() const { return since_; }  // That it has been in reach, or out of it.

  // Since when none of the view's daemons has been live.
  std::optional<absl::Time> orphaned_at() const { return orphaned_at_; }

  // The view's daemons that are not live, each with since when.
  const std::map<uint64_t, absl::Time>& absent() const { return absent_; }

  // Whether the worker may go on waiting to join.
  absl::Status Vet(const Application& application) const;

 private:
  peer::JobRecord record_;
  std::vector<v1::DaemonInfo> daemons_;
  absl::Status reachable_ = absl::UnavailableError("the cluster's state is not known yet");
  absl::Time since_ = absl::InfinitePast();
  std::optional<absl::Time> orphaned_at_;
  std::map<uint64_t, absl::Time> absent_;
};

absl::Status CheckSameSettings(const v1::Elastic& own, const v1::Elastic& others);

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ELASTIC_KNOWN_RECORD_H_
