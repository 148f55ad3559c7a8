#ifndef GRADKV_SERVER_PROTOCOL_ELASTIC_STEPS_H_
#define GRADKV_SERVER_PROTOCOL_ELASTIC_STEPS_H_

#include <vector>

#include "server/protocol/elastic/crew.h"
#include "server/protocol/elastic/holdings.h"
#include "server/protocol/elastic/step_exchange.h"
#include "server/protocol/elastic/step_requests.h"
#include "server/protocol/elastic/step_sums.h"
#include "server/protocol/hub.h"
#include "server/protocol/protocol_core.h"

namespace gradkv {

// The steps of one view on one host:
//
//   the leader's daemon opens it -> workers push, and commit -> the hosts exchange
//   -> each says that it is ready -> when all have, each applies it and answers its workers
class Steps {
 public:
  Steps(ProtocolCore& core, Holdings& holdings, Crew& crew)
      : core_(core), holdings_(holdings), crew_(crew) {}

  // Any call of a worker. False if it has nothing to do with steps, and may begin as in any job.
  bool Take(const CallPtr& call, Hand& hand);

  void OnReady(HostId from, const peer::Message& message) { ready_hosts_.Hear(from, message); }

  // True if it has done something.
  bool Advance(bool may_be_ready);

  // Needs ready(). Otherwise only a change of view, which has decided so, calls this.
  void Commit();

  bool ready() const { return ready_; }
  bool applying() const { return applying_; }
  bool abandoned() const { return abandoned_; }

  StepRequests& requests() { return requests_; }
  const StepRequests& requests() const { return requests_; }
  StepExchange& exchange() { return exchange_; }

 private:
  absl::Status CheckAllowed(const Call& call, const Hand& hand, const StoredKey* key) const;
  void AnswerEmptily(Call& call, Hand& hand);
  void SetOptimizer(Call& call, Hand& hand, StoredKey& key);
  void EndPart(const CallPtr& call);
  void BeginExchange();
  void OnApplied(const v1::StepOutcome& outcome);

  ProtocolCore& core_;
  Context& context_ = core_.context;
  Holdings& holdings_;
  Crew& crew_;
  StepRequests requests_{core_, holdings_, crew_};
  StepSums sums_{context_};
  StepExchange exchange_{core_, sums_};

  std::vector<CallPtr> commits_;
  RollCall ready_hosts_{context_, context_.view().hosts().size()};
  bool ready_ = false;
  bool applying_ = false;
  bool abandoned_ = false;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ELASTIC_STEPS_H_
