#ifndef GRADKV_SERVER_PROTOCOL_BATCH_FEED_H_
#define GRADKV_SERVER_PROTOCOL_BATCH_FEED_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/protocol/call.h"
#include "server/protocol/context.h"
#include "server/protocol/dealer.h"

namespace gradkv {

// Fetches global batches from the dealer ahead of need, once per host, and gives each local worker
// its slice. What it forgets can be fetched again, so workers may be far apart.
class BatchFeed {
 public:
  BatchFeed(Context& context, Dealer& dealer) : context_(context), dealer_(dealer) {}

  void Get(const CallPtr& call);
  void OnGlobalBatch(HostId from, peer::Message message);

  // Whether the call may be waiting for another worker, and so must not wait forever.
  static bool AwaitsOrder(const Call& call);
  void GiveUp(Call& call);

 private:
  using StepId = std::tuple<RoundId, std::string, int64_t>;  // Name and pass, plan, step.

  struct Step {
    std::optional<peer::GlobalBatch> global;
    Reservation reservation;  // For that.
    std::vector<CallPtr> waiting;
  };

  Step& FetchFrom(const Call& call, const RoundId& pass, const Plan& plan);
  void Answer(Call& call, v1::Batch batch);

  Context& context_;
  Dealer& dealer_;
  absl::flat_hash_map<StepId, Step> steps_;
  absl::flat_hash_map<std::string, std::deque<StepId>> arrivals_;  // By name, oldest first.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_BATCH_FEED_H_
