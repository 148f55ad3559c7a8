#include "server/protocol/elastic/view_protocol.h"

#include <algorithm>
#include <iterator>
#include <optional>

#include "absl/strings/str_cat.h"
#include "server/protocol/departing_calls.h"
#include "server/protocol/wording.h"

namespace gradkv {
namespace {

bool IsAboutOneStep(const peer::Message& message) {
  return message.has_opening() || message.has_pushed() || message.has_ready() ||
         message.has_dismissal() || message.has_cutoff() || message.has_overrun() ||
         message.has_dropouts();
}

// For an asynchronous push, since a later view may send it again.
uint64_t NewRetryId(uint64_t daemon, const Call& call) {
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  return std::max<uint64_t>(1, ((daemon * kOdd + call.session) * kOdd + call.id) * kOdd);
}

}  // namespace

ViewProtocol::ViewProtocol(View view, HostId self, Holdings& holdings, Crew& crew,
                           MemoryBudget& budget, absl::Duration progress_timeout,
                           std::string data_dir)
    : core_(std::move(view), self, holdings.store, budget, progress_timeout, std::move(data_dir)),
      holdings_(holdings),
      crew_(crew),
      has_leavers_(
          std::ranges::any_of(context_.view().proto().hosts(), &peer::View::Host::leaving)) {
  core_.keys.ServeStepsWith([this](const Errands::Request& request) {
    request.letter.errand().has_step_rows() ? steps_.exchange().OnRows(request)
                                            : handover_.OnTakeOver(request);
  });
  context_.Fail(core_.memory.residuals().CopyFrom(holdings.residuals));
  handover_.Begin();
}

void ViewProtocol::OnMessage(HostId from, peer::Message message) {
  if (!sealed_) inbox_.emplace_back(from, std::move(message));
}

void ViewProtocol::OnTick(absl::Time now) {
  if (sealed_ || !failure().ok()) return;
  for (const CallPtr& call :
       context_.calls().Select([now](const Call& call) { return call.deadline <= now; })) {
    call->verb == Verb::kNextStep && !call->round ? steps_.requests().GiveUp(*call)
                                                  : core_.OnOverdue(*call);
  }
  core_.keys.staleness().OnTick(now);
}

void ViewProtocol::Conclude(uint64_t committed) {
  if (committed == holdings_.committed || !failure().ok()) return;
  if (committed == holdings_.committed + 1 && ready()) return steps_.Commit();
  context_.Fail(
      absl::InternalError(absl::StrCat("the next view counts ", committed, " steps, but ",
                                       view().Describe(self()), " has ", holdings_.committed)));
}

Actions ViewProtocol::Settle(const Outlook& outlook, absl::Time now) {
  while (!sealed_ && failure().ok() && Act(outlook, now)) {
  }
  if (!failure().ok()) sealed_ = true;
  return context_.TakeActions();
}

// Does the one most urgent thing. False if there is none.
bool ViewProtocol::Act(const Outlook& outlook, absl::Time now) {
  if (!early_.empty() && early_.front().second.header().step() <= context_.step()) {
    std::ranges::move(std::exchange(early_, {}), std::back_inserter(inbox_));
  } else if (std::optional<peer::Message> own = context_.TakeOwnMessage()) {
    Receive(self(), *std::move(own), now);
  } else if (!inbox_.empty()) {
    auto [from, message] = std::move(inbox_.front());
    inbox_.pop_front();
    Receive(from, std::move(message), now);
  } else if (const CallPtr call =
                 serving() && !steps_.applying() ? context_.order().Next() : nullptr) {
    Begin(call, now);
  } else if (MustSeal(outlook)) {
    sealed_ = true;
  } else {
    return core_.keys.staging().StageIfCaughtUp() || DepartFlushed() ||
           (serving() && steps_.Advance(outlook.may_commit));
  }
  return true;
}

// Only the leader's daemon knows that no step is open anywhere, so it seals for all the changes
// that can wait.
bool ViewProtocol::MustSeal(const Outlook& outlook) {
  const Crew::Change change = crew_.Compare(view().host(self()));
  const bool step_is_open = steps_.requests().opening() && !steps_.applying();
  if (steps_.abandoned() || (change == Crew::Change::kNeeded && step_is_open)) return true;
  if (!paused_ && (change != Crew::Change::kNone || outlook.wants_change || has_leavers_)) {
    paused_ = true;
    peer::Message message = context_.NewMessage();
    message.mutable_pause();
    if (self() != HostId{0}) context_.Send(HostId{0}, std::move(message));
  }
  return paused_ && self() == HostId{0} && handover_.done() && steps_.requests().between_steps();
}

void ViewProtocol::Receive(HostId from, peer::Message message, absl::Time now) {
  const uint64_t step = message.header().step();
  if (step > context_.step()) return early_.push_back({from, std::move(message)});
  if (step < context_.step() && IsAboutOneStep(message)) return;
  if (steps_.applying() && IsAboutOneStep(message)) return;  // A repeat.
  switch (message.body_case()) {
    case peer::Message::kHandover:
      return handover_.OnMessage(from, message);
    case peer::Message::kOpening:
      return steps_.requests().OnOpening(from, message.opening());
    case peer::Message::kPushed:
      return steps_.exchange().OnPushed(from, message.pushed());
    case peer::Message::kCutoff:
    case peer::Message::kOverrun:
    case peer::Message::kDropouts:
      return steps_.exchange().cutoffs().OnMessage(from, message);
    case peer::Message::kReady:
      return steps_.OnReady(from, message);
    case peer::Message::kPause:
      paused_ = true;
      return;
    case peer::Message::kDismissal:
      return Dismiss(message.dismissal());
    default:
      return core_.Receive(from, std::move(message), now);
  }
}

void ViewProtocol::Begin(const CallPtr& call, absl::Time now) {
  call->deadline = now + call->timeout;
  if (call->by_reader()) {
    return call->changes_state() ? context_.calls().Refuse(*call, OnlyAsynchronous())
                                 : core_.Dispatch(call);
  }
  Hand* hand = crew_.Find(call->session);
  if (hand == nullptr) {
    call->deadline = absl::InfiniteFuture();  // It is answered when the view ends.
  } else if (call->is_departure()) {
    steps_.requests().Cancel(call->rank);
    departing_.push_back(call);
  } else if (!steps_.Take(call, *hand)) {
    const bool pushes = call->verb >= Verb::kPush && call->verb <= Verb::kPushRows;
    if (pushes && call->retry_id == 0)
      call->retry_id = NewRetryId(view().host(self()).daemon().id(), *call);
    core_.Dispatch(call);
  }
}

// One that waits in a round is held up by another, which is dismissed on its account.
void ViewProtocol::Dismiss(const peer::Dismissal& dismissal) {
  const Rank rank{dismissal.rank()};
  if (!view().Contains(rank) || view().HostOf(rank) != self())
    return context_.FailOnMalformed(self(), "dismissal");
  if (core_.IsWaitingInRound(rank)) return;
  crew_.SendAway(
      view().worker(rank).session(),
      {absl::DeadlineExceededError("the job has gone on without this worker: " + dismissal.why()),
       true});
}

// A Close is answered when the view ends, so that a script that is run again finds the run over.
bool ViewProtocol::DepartFlushed() {
  const CallPtr call = TakeFlushed(departing_, context_.calls());
  if (call == nullptr) return false;
  Hand* hand = crew_.Find(call->session);
  if (hand == nullptr) return true;
  if (call->verb == Verb::kClose) {
    crew_.closed = true;
    crew_.SendAway(call->session, {});
    return true;
  }
  hand->step = Hand::Step::kNone;
  hand->worker.set_vacant(true);
  hand->worker.set_stepping(false);
  hand->worker.set_informed(false);
  hand->worker.set_benched(false);
  context_.calls().Answer(*call);
  return true;
}

std::vector<CallPtr> ViewProtocol::TakeCalls() {
  std::vector<CallPtr> calls = context_.calls().Select([](const Call&) { return true; });
  for (const CallPtr& call : calls) {
    call->round.reset();
    call->deadline = absl::InfiniteFuture();
    call->overdue = false;
  }
  return calls;
}

bool ViewProtocol::needs_ticks() const {
  return sealed_ || !context_.calls().empty() || core_.keys.staleness().has_waiting();
}

std::string ViewProtocol::DescribeWait() const {
  if (sealed_) return "it is changing views";
  if (!serving()) return "its daemons are handing over keys";
  const Headcount& count = steps_.requests().headcount();
  if (!count.paused() || (count.stepping == 0 && view().worker(Rank{0}).session() != 0)) return "";
  return absl::StrCat("it has ", count.stepping + count.benched, " of its min_workers, ",
                      count.needed);
}

}  // namespace gradkv
