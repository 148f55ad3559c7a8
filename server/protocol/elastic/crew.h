#ifndef GRADKV_SERVER_PROTOCOL_ELASTIC_CREW_H_
#define GRADKV_SERVER_PROTOCOL_ELASTIC_CREW_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/protocol/view.h"
#include "server/store/memory_budget.h"
#include "tensor/rule.h"

namespace gradkv {

// A worker's Join.
struct Application {
  uint64_t call = 0;
  peer::Worker worker;  // With its session.
  v1::Elastic elastic;  // With `min_workers` above 0.
  uint64_t rejoins = 0;
  absl::Duration timeout;
};

// One worker on this daemon, through all the views that it is in.
struct Hand {
  enum class Step : uint8_t { kNone, kOpen, kFailed };

  bool seated() const { return worker.rank() >= 0; }

  peer::Worker worker;  // With its present rank, and otherwise as the next view is to have it.
  std::optional<Application> joining;  // Until that is answered.
  absl::Time join_deadline;
  Reservation room;  // For what its first view will reserve for it.

  Step step = Step::kNone;
  uint64_t asked_with = 0;  // Calls after this one belong to the step.
  bool fresh = true;
  std::map<std::string, Optimizer> optimizers;  // For the next step that commits.
};

// Why a worker is no longer in the job.
struct Farewell {
  v1::Reply ToReply(const std::string& call) const;

  absl::Status cause;      // OK if it has closed.
  bool dismissed = false;  // As in Reply.
};

// The workers of an elastic job on this daemon.
struct Crew {
  enum class Change : uint8_t {
    kNone,
    kWanted,  // The next view should differ from this one.
    kNeeded,  // And this one cannot finish a step.
  };

  Hand* Find(uint64_t session);  // Null if it is gone.
  void SendAway(uint64_t session, Farewell farewell);

  // Gives the workers their ranks in a new view. A step that is still open has failed.
  void Seat(const peer::View::Host& host);
  Change Compare(const peer::View::Host& host) const;

  std::map<uint64_t, Hand> hands;          // By session.
  std::map<uint64_t, Farewell> farewells;  // For sessions that are still open.
  bool closed = false;                     // One has closed in this view.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ELASTIC_CREW_H_
