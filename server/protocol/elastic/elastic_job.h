#ifndef GRADKV_SERVER_PROTOCOL_ELASTIC_ELASTIC_JOB_H_
#define GRADKV_SERVER_PROTOCOL_ELASTIC_ELASTIC_JOB_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/protocol/actions.h"
#include "server/protocol/call.h"
#include "server/protocol/elastic/crew.h"
#include "server/protocol/elastic/doubts.h"
#include "server/protocol/elastic/holdings.h"
#include "server/protocol/elastic/known_record.h"
#include "server/protocol/elastic/lobby.h"
#include "server/protocol/elastic/view_protocol.h"

namespace gradkv {

// One daemon's part in the elastic job of one name, through all its views and runs: events in,
// actions out. It has no thread, clock or socket. Not thread-safe.
//
// Views come from the job's record alone. Each gets a ViewProtocol, which takes over the holdings
// and the unanswered calls of the one before.
//
// After every event, the caller must
//   1. open new links if view() is another, and drop the sends whose header names an older one;
//   2. perform the actions, and if TakeNews, watch the HostsInDoubt;
//   3. if TakeNews, or if the event was OnRecord, write what Amend makes of the latest record. It
//      must give the outcome to OnRecord, and Amend again, until that changes nothing.
class ElasticJob {
 public:
  struct Settings {
    std::string name;
    uint64_t daemon = 0;
    size_t chunk_bytes = 0;
    absl::Duration liveness_timeout;
    absl::Duration progress_timeout;
    std::string data_dir;
    bool durable_record = false;  // It is still there after it has been out of reach.
  };

  // The budget outlives the job, and the job outlives its tasks.
  ElasticJob(Settings settings, MemoryBudget& budget);

  // Answered when the worker is in a view. The session is above 0, and new on this daemon.
  Actions OnJoin(Application application, absl::Time now);

  // Ids are above 0, and grow. A worker's call has its session, and needs no rank.
  Actions OnCall(Call call, absl::Time now);
  Actions OnRead(Call call, absl::Time now);  // By a client with no rank.
  Actions OnWorkerLost(uint64_t session, std::string_view why, absl::Time now);
  Actions OnWorkerLate(uint64_t session, const absl::Status& cause,
                       absl::Time now);  // Dismisses it.

  // `from` is a place in the view that the header names. A message of an older view is dropped, and
  // one of a newer view held. Within a view, all but those of steps must arrive exactly once.
  Actions OnMessage(HostId from, peer::Message message, absl::Time now);
  Actions OnHostLost(const peer::View& view, HostId host, std::string_view why, absl::Time now);

  Actions OnTaskDone(uint64_t task, const absl::Status& status, absl::Time now);
  Actions OnTick(absl::Time now);
  Actions OnSurvey(absl::Time now);

  // Records may be skipped or repeated, but never come out of order. One that does not exist has
  // only its name.
  Actions OnRecord(const peer::JobRecord& record, std::span<const v1::DaemonInfo> daemons,
                   absl::Time now);
  Actions OnRecordUnreachable(const absl::Status& why, absl::Time now);

  // Hands over what this daemon holds at the next boundary, and dismisses its workers.
  Actions OnDrain(absl::Time now);

  // Leaves at once. The workers get `cause`, and are told to try again if it is Unavailable.
  Actions OnQuit(const absl::Status& cause, absl::Time now);

  // The record of the latest OnRecord, as this daemon wants it. The time of day names a new run.
  peer::JobRecord Amend(absl::Time time_of_day) const;
  bool TakeNews() { return std::exchange(news_, false); }
  std::set<HostId> HostsInDoubt() const {
    return current_ ? gradkv::HostsInDoubt(*view(), self(), record_) : std::set<HostId>();
  }

  // Lines for the log.
  std::vector<std::string> TakeNotes() { return std::exchange(notes_, {}); }

  const View* view() const { return current_ ? &current_->view() : nullptr; }
  HostId self() const { return current_->self(); }  // Needs a view.
  const Holdings& holdings() const { return *holdings_; }
  bool has_workers() const { return !crew_.hands.empty(); }

  // Null while no view is open.
  const Survey* survey() const {
    return current_ && !current_->sealed() ? &current_->survey() : nullptr;
  }

  bool needs_ticks() const;

  // It has no worker, no view and no entry in the record, and so may be destroyed.
  bool idle() const;
  bool drained() const { return idle() || (!current_ && !record_.reachable().ok()); }

  v1::JobStatus Describe() const;

 private:
  // What this daemon has to write after it has given up a view that it is still in.
  struct Parting {
    uint64_t incarnation;
    std::string why;
    absl::Status failure;  // Which ends the job.
  };

  Actions Settle(absl::Time now);
  void Take(Actions actions);

  void FollowRecord();
  void OnViewFailed();
  void Leave(Farewell farewell, absl::Status failure = {});
  Farewell FarewellFor(const absl::Status& ending) const;
  std::vector<CallPtr> Retire();  // Returns the calls that it leaves unanswered.
  void Disband();
  void Adopt(const std::vector<CallPtr>& calls);
  void Submit(const CallPtr& call);
  void DeliverHeld();

  void AnswerJoins();
  void SuspectTheAbsent();

  bool leaving() const;
  peer::Succession::Report Report() const;

  const Settings settings_;
  MemoryBudget& budget_;
  KnownRecord record_;
  Crew crew_;
  std::unique_ptr<Holdings> holdings_ = std::make_unique<Holdings>();
  std::unique_ptr<ViewProtocol> current_;

  // About the current view.
  std::map<uint64_t, std::string> suspects_;  // By daemon, with why.
  std::optional<absl::Time> sealed_at_;
  std::optional<Farewell> exit_;  // It has no successor here.
  bool evicted_ = false;

  std::optional<Parting> parting_;
  std::vector<std::pair<HostId, peer::Message>> held_;
  bool draining_ = false;
  absl::Time now_ = absl::InfinitePast();
  absl::Time last_worker_at_ = absl::InfinitePast();

  Actions actions_;
  Lobby lobby_{settings_.name, crew_, record_, actions_.answers};
  bool news_ = false;
  std::vector<std::string> notes_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ELASTIC_ELASTIC_JOB_H_
