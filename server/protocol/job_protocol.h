#ifndef GRADKV_SERVER_PROTOCOL_JOB_PROTOCOL_H_
#define GRADKV_SERVER_PROTOCOL_JOB_PROTOCOL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/protocol/actions.h"
#include "server/protocol/batch_feed.h"
#include "server/protocol/call.h"
#include "server/protocol/dealer.h"
#include "server/protocol/hub.h"
#include "server/protocol/protocol_core.h"

namespace gradkv {

// One daemon's part in one run of a fixed job: events in, actions out. It has no thread, clock or
// socket. Messages may arrive in any order, but each exactly once. Not thread-safe.
class JobProtocol {
 public:
  // `store` may hold the keys of a kept run. It and `budget` outlive the protocol, and the
  // protocol outlives its tasks.
  JobProtocol(View view, HostId self, Store& store, MemoryBudget& budget,
              absl::Duration progress_timeout, std::string data_dir);

  // The call's id is above 0, and its rank is this host's or a reader's. A timeout of 0 means the
  // progress timeout.
  Actions OnCall(Call call, absl::Time now);
  Actions OnMessage(HostId from, peer::Message message, absl::Time now);
  Actions OnTaskDone(uint64_t task, const absl::Status& status, absl::Time now);
  Actions OnTick(absl::Time now);  // Looks for overdue calls.
  Actions OnSurvey(absl::Time now);

  Actions OnWorkerLost(Rank rank, std::string_view why, absl::Time now);
  Actions OnHostLost(HostId host, std::string_view why, absl::Time now);
  Actions OnFailure(const absl::Status& cause, absl::Time now);  // Such as another daemon's.

  // An afterlife has no workers to close. It finishes when every daemon has been told this.
  Actions OnAfterlifeEnds(absl::Time now);

  // False once the run is about to finish. A reader's calls must then wait until it is over.
  bool takes_readers() const { return !failure().ok() || !ending(); }

  bool needs_ticks() const {
    return failure().ok() && (keys_.staleness().has_waiting() || !untold_.departures().empty());
  }

  // Not OK from the moment the job fails.
  const absl::Status& failure() const { return context_.failure(); }

  // What the caller must pass on to the other daemons, unless it is OK: the failure, or one that
  // came too late to matter here.
  const absl::Status& ending_for_peers() const {
    return failure().ok() ? late_failure_ : failure();
  }

  // The run has finished or failed, and no task is left. Calls are still answered.
  bool over() const { return (finished_ || !failure().ok()) && !context_.has_tasks(); }

  const View& view() const { return context_.view(); }
  const Survey& survey() const { return core_.survey; }
  bool HasClosed(Rank rank) const { return context_.departures().closed(rank); }
  uint64_t completed_rounds() const {
    return keys_.rounds().completed() + core_.collectives.completed();
  }

 private:
  void Begin(const CallPtr& call, absl::Time now);
  absl::Status CheckAllowed(const Call& call) const;
  void Dispatch(const CallPtr& call);
  void Receive(HostId from, peer::Message message, absl::Time now);
  Actions Settle(absl::Time now);
  void RefuseAfterFailure(Call& call);

  bool DepartFlushedRanks();
  void Depart(Rank rank, bool left, bool closed);
  void OnDeparture(HostId from, const peer::Departure& departure);
  void OnDepartureList(HostId from, const peer::DepartureList& list);
  void NoteDeparture(const peer::Departure& departure);
  void TellOfDepartures();
  bool ending() const;
  bool ReportFinished();

  ProtocolCore core_;
  Context& context_ = core_.context;
  Keys& keys_ = core_.keys;
  Dealer dealer_{context_};
  BatchFeed feed_{context_, dealer_};

  std::vector<CallPtr> departing_;  // Leaves and closes that wait for their rank's other calls.
  peer::DepartureList untold_;      // On the hub.
  uint64_t key_rounds_elsewhere_ = 0;
  bool needs_nothing_ = false;  // All ranks have closed, and this host's replica is complete.
  RollCall finishers_{context_, (view().has_hub() ? view().hosts() : view().worker_hosts()).size()};
  bool finished_ = false;
  absl::Status late_failure_;
  bool afterlife_ends_ = false;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_JOB_PROTOCOL_H_
