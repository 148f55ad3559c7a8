#ifndef GRADKV_SERVER_PROTOCOL_ELASTIC_STEP_REQUESTS_H_
#define GRADKV_SERVER_PROTOCOL_ELASTIC_STEP_REQUESTS_H_

#include <map>
#include <optional>

#include "server/protocol/elastic/crew.h"
#include "server/protocol/elastic/holdings.h"
#include "server/protocol/elastic/loops.h"
#include "server/protocol/elastic/step_leader.h"
#include "server/protocol/protocol_core.h"

namespace gradkv {

// This host's workers' requests for steps, from the call until each has its part of an open step.
// It also decides which of them the next view should deal to.
class StepRequests {
 public:
  StepRequests(ProtocolCore& core, Holdings& holdings, Crew& crew)
      : core_(core), holdings_(holdings), crew_(crew) {}

  void Ask(const CallPtr& call, Hand& hand);
  void SupplyState(const CallPtr& call, Hand& hand);
  void Cancel(Rank rank);
  void GiveUp(Call& call);  // For one that waits for no worker in particular.

  void OnOpening(HostId from, const peer::Opening& opening);
  void OnApplied();

  // Answers those that can be answered. True if there was anything to look at.
  bool Advance();

  const std::optional<peer::Opening>& opening() const { return opening_; }
  bool between_steps() const { return !opening_ && !leader_.busy(); }
  const Headcount& headcount() const { return headcount_; }

 private:
  absl::Status Consider(Call& call, Hand& hand);
  absl::Status ConsiderOutsider(const Call& call, Hand& hand) const;
  void DealTo(Call& call, Hand& hand);
  void FetchState();
  v1::Reply NewReply(const Call& call, const Hand& hand);

  ProtocolCore& core_;
  Context& context_ = core_.context;
  const Headcount headcount_{context_.view()};
  Holdings& holdings_;
  Crew& crew_;
  StepLeader leader_{core_, holdings_, [this] { changed_ = true; }};

  std::map<Rank, CallPtr> asking_;
  bool changed_ = false;
  std::optional<peer::Opening> opening_;
  bool fetching_state_ = false;
  std::optional<Field> state_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ELASTIC_STEP_REQUESTS_H_
