#ifndef GRADKV_SERVER_PROTOCOL_HOMES_STALENESS_H_
#define GRADKV_SERVER_PROTOCOL_HOMES_STALENESS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/protocol/context.h"

namespace gradkv {

// At the home of keys with bounded staleness: counts each rank's pushes in this run, and holds back
// the pulls of those that are too far ahead.
class Staleness {
 public:
  using Go = absl::AnyInvocable<void(const absl::Status&) &&>;

  explicit Staleness(Context& context) : context_(context) {}

  void CountPush(const RoundId& key, Rank rank);

  // `go` runs when no rank is more than `bound` pushes behind this one, or with the reason why not.
  void Await(const RoundId& key, Rank rank, int64_t bound, absl::Duration timeout, absl::Time now,
             Go go);

  void Forget(const std::string& key);
  void OnDeparture();
  void OnTick(absl::Time now);
  bool has_waiting() const { return !waiting_.empty(); }

 private:
  struct Waiter {
    int64_t least;  // Pushes that every rank must have made.
    absl::Duration timeout;
    absl::Time deadline;
    Go go;
  };
  using Waiting = std::multimap<RoundId, Waiter>;

  std::vector<int64_t>& PushesOf(const RoundId& key);
  std::optional<Rank> FindLaggard(const RoundId& key, int64_t least);
  void Release(Waiting::iterator first, Waiting::iterator last, absl::Time now);

  Context& context_;
  std::map<RoundId, std::vector<int64_t>> pushes_;
  Waiting waiting_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_HOMES_STALENESS_H_
