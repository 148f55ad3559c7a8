#ifndef GRADKV_SERVER_PROTOCOL_ELASTIC_VIEW_PROTOCOL_H_
#define GRADKV_SERVER_PROTOCOL_ELASTIC_VIEW_PROTOCOL_H_

#include <cstdint>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "server/protocol/elastic/crew.h"
#include "server/protocol/elastic/handover.h"
#include "server/protocol/elastic/holdings.h"
#include "server/protocol/elastic/steps.h"
#include "server/protocol/protocol_core.h"

namespace gradkv {

// One daemon's part in one view of an elastic job: a handover, and then calls and steps until it is
// *sealed*. From then on it hears nothing and begins nothing, and only finishes its tasks.
class ViewProtocol {
 public:
  // What only the record and the daemon know.
  struct Outlook {
    bool wants_change = false;  // At the next boundary.
    bool may_commit = true;
  };

  // The holdings and the crew outlive it, and it outlives its tasks.
  ViewProtocol(View view, HostId self, Holdings& holdings, Crew& crew, MemoryBudget& budget,
               absl::Duration progress_timeout, std::string data_dir);

  // Each only takes note. Settle acts.
  void OnCall(const CallPtr& call, absl::Time now) { core_.Admit(call, now); }
  void OnMessage(HostId from, peer::Message message);
  void OnTaskDone(uint64_t task, const absl::Status& status) { core_.OnTaskDone(task, status); }
  void OnTick(absl::Time now);
  void OnSurvey(absl::Time now) { core_.survey.Begin(now); }
  void Seal() { sealed_ = true; }

  // For a sealed view, once the next one says how many steps are committed.
  void Conclude(uint64_t committed);

  Actions Settle(const Outlook& outlook, absl::Time now);

  // Those that the next view must answer, in order. Needs it sealed, and not busy.
  std::vector<CallPtr> TakeCalls();

  const View& view() const { return context_.view(); }
  HostId self() const { return context_.self(); }
  const absl::Status& failure() const { return context_.failure(); }
  const Survey& survey() const { return core_.survey; }
  bool sealed() const { return sealed_; }
  bool busy() const { return context_.has_tasks(); }
  bool ready() const { return steps_.ready(); }
  bool settled() const { return handover_.settled(); }
  bool serving() const { return handover_.done() && !has_leavers_; }
  bool needs_ticks() const;
  std::string DescribeWait() const;

 private:
  bool Act(const Outlook& outlook, absl::Time now);
  bool MustSeal(const Outlook& outlook);
  void Receive(HostId from, peer::Message message, absl::Time now);
  void Begin(const CallPtr& call, absl::Time now);
  void Dismiss(const peer::Dismissal& dismissal);
  bool DepartFlushed();

  ProtocolCore core_;
  Context& context_ = core_.context;
  Holdings& holdings_;
  Crew& crew_;
  Handover handover_{core_, holdings_};
  Steps steps_{core_, holdings_, crew_};
  const bool has_leavers_;

  std::deque<std::pair<HostId, peer::Message>> inbox_;
  std::vector<std::pair<HostId, peer::Message>> early_;  // From hosts that are a step ahead.
  std::vector<CallPtr> departing_;
  bool paused_ = false;  // A Pause has been sent or, on the leader's daemon, has come.
  bool sealed_ = false;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ELASTIC_VIEW_PROTOCOL_H_
