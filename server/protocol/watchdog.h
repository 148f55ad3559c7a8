#ifndef GRADKV_SERVER_PROTOCOL_WATCHDOG_H_
#define GRADKV_SERVER_PROTOCOL_WATCHDOG_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "server/protocol/call.h"
#include "server/protocol/context.h"

namespace gradkv {

// Ends a job whose round cannot complete, and says who is missing; an elastic job dismisses them
// instead. It asks the other hosts only when a call is overdue or a rank has closed, so a healthy
// round pays nothing.
class Watchdog {
 public:
  // Whether this local rank has yet to come to the round.
  using IsAbsent = std::function<bool(const RoundId&, Rank)>;

  // A round that all workers have come to gets `transfer_timeout` more for its data.
  Watchdog(Context& context, IsAbsent is_absent, absl::Duration transfer_timeout);

  void Note(const Call& call, absl::Time now);  // Every local call, to quote as a rank's last.

  void OnWaiting(const Call& call);  // It has joined a round.
  void OnDeserted(HostId host);      // A rank there has closed without leaving.
  // The call is held up by `awaited`: its own round, or that of another key in its group.
  void OnOverdue(Call& call, const RoundId& awaited);

  void OnInquiry(HostId from, const peer::Message& message, absl::Time now);
  void OnAbsentees(HostId from, const peer::Message& message, absl::Time now);

 private:
  struct LastCall {
    Verb verb;
    std::string name;
    absl::Time time;
  };

  struct Inquiry {
    std::string name;
    size_t answers_missing;
    std::map<Rank, peer::Absentees::Absentee> absentees;
  };

  void Ask(HostId host, const RoundId& id, uint64_t serial);
  void Dismiss(Call& call, const Inquiry& inquiry, const std::string& why, absl::Time now);
  void Conclude(Call& call, const Inquiry& inquiry, absl::Time now);

  Context& context_;
  const IsAbsent is_absent_;
  const absl::Duration transfer_timeout_;
  absl::flat_hash_map<Rank, LastCall> last_calls_;
  absl::flat_hash_map<uint64_t, Inquiry> inquiries_;  // By the overdue call, which is the serial.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_WATCHDOG_H_
