#include "server/protocol/job_protocol.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "server/protocol/departing_calls.h"
#include "server/protocol/reading.h"
#include "server/protocol/wording.h"

namespace gradkv {

JobProtocol::JobProtocol(View view, HostId self, Store& store, MemoryBudget& budget,
                         absl::Duration progress_timeout, std::string data_dir)
    : core_(std::move(view), self, store, budget, progress_timeout, std::move(data_dir)) {}

Actions JobProtocol::OnCall(Call call, absl::Time now) {
  core_.Admit(std::make_shared<Call>(std::move(call)), now);
  return Settle(now);
}

void JobProtocol::Begin(const CallPtr& call, absl::Time now) {
  if (const absl::Status allowed = CheckAllowed(*call); !allowed.ok()) {
    return context_.calls().Refuse(*call, allowed);
  }
  call->deadline = now + call->timeout;
  Dispatch(call);
  if (call->round) core_.watchdog.OnWaiting(*call);
}

absl::Status JobProtocol::CheckAllowed(const Call& call) const {
  if (call.is_about_steps()) {
    return absl::FailedPreconditionError("only an elastic job has steps; connect with elastic");
  }
  if (!call.changes_state() && !call.is_about_batches()) return absl::OkStatus();
  if (call.by_reader()) return view().proto().keep() ? absl::OkStatus() : OnlyAsynchronous();
  const bool departing = std::ranges::any_of(departing_, [&call](const CallPtr& other) {
    return other->rank == call.rank && other->id < call.id;
  });
  if (!departing && !context_.departures().left(call.rank)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(call.rank, " has left the job, and can only pull"));
}

void JobProtocol::Dispatch(const CallPtr& call) {
  switch (call->verb) {
    case Verb::kGetBatch:
      return feed_.Get(call);
    case Verb::kSupplyOrder:
      return dealer_.Supply(call);
    case Verb::kLeave:
    case Verb::kClose:
      for (const CallPtr& other : context_.calls().Select(BatchFeed::AwaitsOrder)) {
        if (other->rank == call->rank)
          context_.calls().Refuse(*other, absl::CancelledError("the worker is going"));
      }
      return departing_.push_back(call);
    default:
      return core_.Dispatch(call);
  }
}

Actions JobProtocol::OnMessage(HostId from, peer::Message message, absl::Time now) {
  const peer::Header& header = message.header();
  const peer::View& own = view().proto();
  if (header.incarnation() == own.incarnation() && header.view() > own.number()) {
    context_.FailOnMalformed(from, "view number");  // A fixed job never has a newer view.
  } else if (header.incarnation() == own.incarnation() && header.view() == own.number()) {
    Receive(from, std::move(message), now);
  }
  return Settle(now);
}

void JobProtocol::Receive(HostId from, peer::Message message, absl::Time now) {
  if (finished_ || !failure().ok()) return;
  switch (message.body_case()) {
    case peer::Message::kDeparture:
      return OnDeparture(from, message.departure());
    case peer::Message::kDepartureList:
      return OnDepartureList(from, message.departure_list());
    case peer::Message::kFinished:
      finishers_.Hear(from, message);
      finished_ = finishers_.complete();
      return;
    case peer::Message::kBatchWanted:
      return dealer_.OnBatchWanted(from, message);
    case peer::Message::kPaceReport:
      return dealer_.OnPaceReport(from, message);
    case peer::Message::kGlobalBatch:
      return feed_.OnGlobalBatch(from, std::move(message));
    default:
      return core_.Receive(from, std::move(message), now);
  }
}

Actions JobProtocol::OnTaskDone(uint64_t task, const absl::Status& status, absl::Time now) {
  core_.OnTaskDone(task, status);
  return Settle(now);
}

Actions JobProtocol::OnTick(absl::Time now) {
  if (!failure().ok()) return {};
  for (const CallPtr& call :
       context_.calls().Select([now](const Call& call) { return call.deadline <= now; })) {
    BatchFeed::AwaitsOrder(*call) ? feed_.GiveUp(*call) : core_.OnOverdue(*call);
  }
  keys_.staleness().OnTick(now);
  TellOfDepartures();
  return Settle(now);
}

Actions JobProtocol::OnWorkerLost(Rank rank, std::string_view why, absl::Time now) {
  const bool closing = std::ranges::any_of(departing_, [rank](const CallPtr& call) {
    return call->rank == rank && call->verb == Verb::kClose;
  });
  if (closing || context_.departures().closed(rank)) return {};
  if (context_.departures().left(rank)) {
    Depart(rank, /*left=*/true, /*closed=*/true);
  } else {
    context_.Fail(absl::UnavailableError(absl::StrCat("lost ", view().Describe(rank), ": ", why)));
  }
  return Settle(now);
}

Actions JobProtocol::OnHostLost(HostId host, std::string_view why, absl::Time now) {
  return OnFailure(absl::UnavailableError(absl::StrCat("lost ", view().Describe(host), ": ", why)),
                   now);
}

Actions JobProtocol::OnFailure(const absl::Status& cause, absl::Time now) {
  // A daemon may exit as soon as it has heard that all are finished, and before this one has.
  // With a hub, the others may have no way to notice the cause but through this one.
  if (needs_nothing_ && !std::exchange(finished_, true) && view().has_hub()) late_failure_ = cause;
  if (!finished_) context_.Fail(cause);
  return Settle(now);
}

Actions JobProtocol::OnSurvey(absl::Time now) {
  core_.survey.Begin(now);
  return Settle(now);
}

Actions JobProtocol::OnAfterlifeEnds(absl::Time now) {
  afterlife_ends_ = true;
  return Settle(now);
}

Actions JobProtocol::Settle(absl::Time now) {
  while (failure().ok()) {
    if (std::optional<peer::Message> message = context_.TakeOwnMessage()) {
      Receive(context_.self(), *std::move(message), now);
    } else if (const CallPtr call = context_.order().Next()) {
      Begin(call, now);
    } else if (!keys_.staging().StageIfCaughtUp() && !DepartFlushedRanks() && !ReportFinished()) {
      break;
    }
  }

  // Not while tasks still use the buffers that the answers would give back.
  if (!failure().ok() && !context_.has_tasks()) {
    for (const CallPtr& call : context_.calls().Select([](const Call&) { return true; })) {
      RefuseAfterFailure(*call);
    }
    keys_.errands().DropAll();
  }
  return context_.TakeActions();
}

void JobProtocol::RefuseAfterFailure(Call& call) {
  if (call.by_reader() && IsLocalRead(core_.store, call)) {
    return context_.calls().Answer(call, Read(core_.store, call));
  }
  const auto key = core_.store.find(call.name);
  const bool has_rounds = call.space() != peer::Header::SPACE_KEY || key == core_.store.end() ||
                          key->second->rule().mode == Mode::kSync;
  if (!call.round && has_rounds) call.round = core_.CurrentRound(call.space(), call.name);
  if (!absl::StartsWith(failure().message(), call.Describe() + ":")) {
    return context_.calls().Refuse(call, WithContext("the job has ended", failure()));
  }
  v1::Reply reply;
  *reply.mutable_error() = ToProto(failure());
  context_.calls().Answer(call, std::move(reply));
}

// A rank departs only after its calls are answered. So no round that is still open anywhere lacks
// data from it, and the news may overtake any other message.
bool JobProtocol::DepartFlushedRanks() {
  const CallPtr call = TakeFlushed(departing_, context_.calls());
  if (call == nullptr) return false;
  Depart(call->rank, call->verb == Verb::kLeave || context_.departures().left(call->rank),
         call->verb == Verb::kClose);
  context_.calls().Answer(*call);
  return true;
}

void JobProtocol::Depart(Rank rank, bool left, bool closed) {
  peer::Message message = context_.NewMessage();
  peer::Departure& departure = *message.mutable_departure();
  departure.set_rank(Number(rank));
  departure.set_left(left);
  departure.set_closed(closed);
  departure.set_key_rounds(keys_.rounds().completed());
  SendToHubOrAll(context_, message);
  if (IsSpoke(context_)) context_.Send(context_.self(), std::move(message));
}

void JobProtocol::OnDeparture(HostId from, const peer::Departure& departure) {
  const Rank rank{departure.rank()};
  if (!view().Contains(rank) || view().HostOf(rank) != from) {
    return context_.FailOnMalformed(from, "departure");
  }
  // Rounds wait for a rank that leaves. One that closes can be told with others, at the next tick.
  const bool urgent = departure.left() && !context_.departures().left(rank);
  NoteDeparture(departure);
  if (!IsHub(context_)) return;
  *untold_.add_departures() = departure;
  if (urgent || context_.departures().all_closed()) TellOfDepartures();
}

void JobProtocol::TellOfDepartures() {
  if (untold_.departures().empty()) return;
  peer::Message message = context_.NewMessage();
  message.mutable_departure_list()->Swap(&untold_);
  SendToSpokes(context_, message);
}

void JobProtocol::OnDepartureList(HostId from, const peer::DepartureList& list) {
  for (const peer::Departure& departure : list.departures()) {
    const Rank rank{departure.rank()};
    if (!view().Contains(rank)) return context_.FailOnMalformed(from, "departure");
    if (view().HostOf(rank) != context_.self()) NoteDeparture(departure);
  }
}

void JobProtocol::NoteDeparture(const peer::Departure& departure) {
  const Rank rank{departure.rank()};
  const HostId from = view().HostOf(rank);
  Departures& departures = context_.departures();
  key_rounds_elsewhere_ = std::max(key_rounds_elsewhere_, departure.key_rounds());
  if (departure.left() && !departures.left(rank)) {
    departures.MarkLeft(rank);
    if (departures.PresentOn(from) == 0) core_.sums.OnHostInactive();
    if (from == context_.self()) {
      keys_.rounds().OnLocalRankLeft();
      core_.collectives.OnLocalRankLeft();
    }
  }
  if (departure.closed()) {
    departures.MarkClosed(rank);
    if (!departure.left()) core_.watchdog.OnDeserted(from);
  }
  keys_.creation().OnDeparture();
  keys_.staleness().OnDeparture();
  dealer_.OnDeparture();
}

bool JobProtocol::ending() const { return afterlife_ends_ || context_.departures().all_closed(); }

bool JobProtocol::ReportFinished() {
  const bool helper = context_.local_ranks().empty();
  if (needs_nothing_ || !ending() ||
      (!helper && keys_.rounds().completed() < key_rounds_elsewhere_)) {
    return false;
  }
  keys_.snapshots().OnNoMoreRounds();
  if (!context_.calls().empty()) return false;  // Readers', which other daemons have to serve.
  needs_nothing_ = true;
  if (helper && !view().has_hub()) return false;
  peer::Message message = context_.NewMessage();
  message.mutable_finished();
  SendToHubOrAll(context_, message);
  return true;
}

}  // namespace gradkv
