#ifndef GRADKV_SERVER_PROTOCOL_ELASTIC_SUCCESSION_H_
#define GRADKV_SERVER_PROTOCOL_ELASTIC_SUCCESSION_H_

// How an elastic job's record changes: pure functions, whose results daemons write by
// compare-and-swap. peer.Succession explains the record.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/protocol/roster.h"

namespace gradkv {

// What one daemon has to say about the record's view.
struct Testimony {
  uint64_t daemon = 0;
  size_t chunk_bytes = 0;

  std::optional<peer::Succession::Report> report;  // It has sealed the view.
  std::optional<std::string> resignation;          // It has given up the view, for this reason.
  absl::Status failure;                            // The job has failed there.
  std::optional<peer::Succession::Applicant> applicant;

  // In liveness timeouts, since it was last out of touch with the record: for how long it has had
  // the view sealed or, if it is not in it, has seen none of its daemons live.
  double waited = 0;
  bool has_hub = false;  // Of the view that it has sealed.
};

peer::JobRecord Amend(peer::JobRecord record, const Daemons& live, const Testimony& testimony,
                      absl::Time time_of_day);

// Ends the run unless it has workers on a live daemon.
void DropIfUnused(peer::JobRecord& record, const Daemons& live);

// In the view, and not evicted.
bool IsMember(const peer::Succession& succession, uint64_t daemon);
bool HasLiveMember(const peer::Succession& succession, const Daemons& live);

// As a member or an applicant.
bool Mentions(const peer::Succession& succession, uint64_t daemon);

// Some daemon has sealed the view, and so all must.
bool IsSealed(const peer::Succession& succession);

std::string WhyEvicted(const peer::Succession& succession, uint64_t daemon);

// What the job waits for before it begins.
std::string DescribeForming(const peer::Succession& succession);

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ELASTIC_SUCCESSION_H_
