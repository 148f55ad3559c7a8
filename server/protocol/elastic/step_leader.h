#ifndef GRADKV_SERVER_PROTOCOL_ELASTIC_STEP_LEADER_H_
#define GRADKV_SERVER_PROTOCOL_ELASTIC_STEP_LEADER_H_

#include <cstdint>
#include <functional>
#include <utility>

#include "server/protocol/elastic/crew.h"
#include "server/protocol/elastic/holdings.h"
#include "server/protocol/elastic/loops.h"
#include "server/protocol/protocol_core.h"

namespace gradkv {

// What the leader's daemon does between two steps: it gets the workers' state if anyone needs it,
// writes the checkpoint if one is due, and deals the next step for all.
class StepLeader {
 public:
  enum class Answer : uint8_t { kNotYet, kStateWanted, kOver };

  // `changed` runs when Advance may have more to do.
  StepLeader(ProtocolCore& core, Holdings& holdings, std::function<void()> changed)
      : core_(core), holdings_(holdings), changed_(std::move(changed)) {}

  // For the leader's request, while no step is open. A step that is dealt comes as an Opening.
  Answer Advance(Call& call, const Hand& hand, const Plan& plan);

  void SupplyState(const CallPtr& call);

  bool busy() const { return busy_; }

 private:
  bool IsCheckpointDue(bool over) const;
  void WriteCheckpoint(const Hand& hand);
  void Deal(Call& call, const Plan& plan);

  ProtocolCore& core_;
  Context& context_ = core_.context;
  const Headcount headcount_{context_.view()};
  Holdings& holdings_;
  const std::function<void()> changed_;
  bool busy_ = false;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ELASTIC_STEP_LEADER_H_
