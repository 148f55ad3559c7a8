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

namespace gradkv {

// Fetches global batches from the dealer ahead of need, once per host, and gives each local worker
// its slice. What it forgets can be fetched again, so workers may be any distance apart.
class BatchFeed {
 public:
  explicit BatchFeed(Context& context) : context_(context) {}

  void Get(const CallPtr& call);
  void OnGlobalBatch(peer::Message message);

 private:
  using StepId = std::tuple<RoundId, std::string, int64_t>;  // Name and pass, plan, step.

  struct Step {
    std::optional<v1::Batch> batch;
    std::vector<CallPtr> waiting;
  };

  void Answer(Call& call, const v1::Batch& global);

  Context& context_;
  absl::flat_hash_map<StepId, Step> steps_;
  absl::flat_hash_map<std::string, std::deque<StepId>> arrivals_;  // By name, oldest first.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_BATCH_FEED_H_
