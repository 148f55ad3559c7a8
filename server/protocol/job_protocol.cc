#include "server/protocol/job_protocol.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "server/protocol/reading.h"
#include "server/protocol/wording.h"

namespace gradkv {

JobProtocol::JobProtocol(View view, HostId self, Store& store, MemoryBudget& budget,
                         absl::Duration progress_timeout)
    : store_(store),
      progress_timeout_(progress_timeout),
      context_(std::move(view), self, budget),
      key_rounds_(context_, store, exchanges_, memory_,
                  [this](const std::string& name) { key_creation_.OnDeleted(name); }),
      watchdog_(
          context_, [this](const RoundId& id, Rank rank) { return IsAbsent(id, rank); },
          progress_timeout) {
  for (const auto& [name, key] : store) {
    const RoundId id{peer::Header::SPACE_KEY, name, key->generation()};
    if (const absl::Status reserved = memory_.Cover(id, key->spec().bytes()); !reserved.ok()) {
      context_.Fail(WithContext(absl::StrCat("the kept key ", Quote(name)), reserved));
    }
  }
}

Actions JobProtocol::OnCall(Call call, absl::Time now) {
  if (call.timeout == absl::ZeroDuration()) call.timeout = progress_timeout_;
  call.deadline = now + call.timeout;
  const auto pending = std::make_shared<Call>(std::move(call));
  if (context_.calls().Add(pending) && failure().ok()) {
    watchdog_.Note(*pending, now);
    Dispatch(pending);
    if (pending->round) watchdog_.OnWaiting(*pending);
  }
  return Settle(now);
}

void JobProtocol::Dispatch(const CallPtr& call) {
  if (call->is_round() || call->is_about_batches()) {
    const bool departing = std::ranges::any_of(
        departing_, [&call](const CallPtr& other) { return other->rank == call->rank; });
    if (departing || context_.departures().left(call->rank)) {
      return context_.calls().Refuse(
          *call, absl::FailedPreconditionError(
                     absl::StrCat(call->rank, " has left the job, and can only pull")));
    }
  }
  switch (call->verb) {
    case Verb::kInit:
      return key_creation_.Init(call);
    case Verb::kPush:
    case Verb::kPushPull:
    case Verb::kDelete:
      return key_rounds_.Contribute(call);
    case Verb::kAllReduce:
    case Verb::kBarrier:
    case Verb::kBroadcast:
    case Verb::kGather:
      return collectives_.Contribute(call);
    case Verb::kPull:
      return key_rounds_.Pull(call);
    case Verb::kListKeys:
      return context_.calls().Answer(*call, Read(store_, *call));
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
    case peer::Message::kPartial:
      return sums_.OnPartial(from, message);
    case peer::Message::kTotal:
      return exchanges_.OnTotal(from, message);
    case peer::Message::kPiece:
      return gathers_.OnPiece(from, std::move(message));
    case peer::Message::kProposal:
      return key_creation_.OnProposal(from, message);
    case peer::Message::kVote:
      return key_creation_.OnVote(from, message);
    case peer::Message::kDecision:
      return key_creation_.OnDecision(from, message);
    case peer::Message::kForget:
      sums_.Forget(RoundId::Of(message.header()));
      return memory_.Release(RoundId::Of(message.header()));
    case peer::Message::kInquiry:
      return watchdog_.OnInquiry(from, message, now);
    case peer::Message::kAbsentees:
      return watchdog_.OnAbsentees(from, message, now);
    case peer::Message::kDeparture:
      return OnDeparture(from, message.departure());
    case peer::Message::kFinished:
      finished_hosts_.insert(from);
      finished_ = finished_hosts_.size() == view().worker_hosts().size();
      return;
    case peer::Message::kBatchWanted:
      return dealer_.OnBatchWanted(from, message);
    case peer::Message::kPaceReport:
      return dealer_.OnPaceReport(from, message);
    case peer::Message::kGlobalBatch:
      return feed_.OnGlobalBatch(from, std::move(message));
    default:
      return context_.FailOnMalformed(from, "message");
  }
}

Actions JobProtocol::OnTaskDone(uint64_t task, const absl::Status& status, absl::Time now) {
  if (!status.ok()) context_.Fail(WithContext(view().Describe(context_.self()), status));
  context_.FinishTask(task);
  return Settle(now);
}

Actions JobProtocol::OnTick(absl::Time now) {
  if (!failure().ok()) return {};
  for (const CallPtr& call :
       context_.calls().Select([now](const Call& call) { return call.deadline <= now; })) {
    if (call->round) {
      watchdog_.OnOverdue(*call);
    } else if (call->verb == Verb::kInit) {
      key_creation_.GiveUp(*call);
    } else if (BatchFeed::AwaitsOrder(*call)) {
      feed_.GiveUp(*call);
    } else {
      call->deadline =
          absl::InfiniteFuture();  // It waits for daemons, or for calls with deadlines.
    }
  }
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
  if (needs_nothing_) finished_ = true;
  if (!finished_) context_.Fail(cause);
  return Settle(now);
}

Actions JobProtocol::Settle(absl::Time now) {
  do {
    while (std::optional<peer::Message> message = context_.TakeOwnMessage()) {
      Receive(context_.self(), *std::move(message), now);
    }
  } while (failure().ok() && (DepartFlushedRanks() || ReportFinished()));

  // Not while tasks still use the buffers that the answers would give back.
  if (!failure().ok() && !context_.has_tasks()) {
    for (const CallPtr& call : context_.calls().Select([](const Call&) { return true; })) {
      RefuseAfterFailure(*call);
    }
  }
  return context_.TakeActions();
}

void JobProtocol::RefuseAfterFailure(Call& call) {
  if (!view().Contains(call.rank)) return context_.calls().Answer(call, Read(store_, call));
  if (!call.round) call.round = CurrentRound(call.space(), call.name);
  if (!absl::StartsWith(failure().message(), call.Describe() + ":")) {
    return context_.calls().Refuse(call, WithContext("the job has ended", failure()));
  }
  v1::Reply reply;
  *reply.mutable_error() = ToProto(failure());
  context_.calls().Answer(call, std::move(reply));
}

std::optional<RoundId> JobProtocol::CurrentRound(peer::Header::Space space,
                                                 const std::string& name) const {
  if (space == peer::Header::SPACE_KEY) return key_rounds_.CurrentRound(name);
  if (space == peer::Header::SPACE_COLLECTIVE) return collectives_.CurrentRound(name);
  return std::nullopt;
}

bool JobProtocol::IsAbsent(const RoundId& id, Rank rank) const {
  const std::optional<RoundId> current = CurrentRound(id.space, id.name);
  if (!current || current->generation != id.generation) return false;
  if (current->round != id.round) return current->round < id.round;
  return id.space == peer::Header::SPACE_KEY ? !key_rounds_.HasArrived(id.name, rank)
                                             : !collectives_.HasArrived(id.name, rank);
}

// A rank departs only after its calls are answered. So no round that is still open anywhere lacks
// data from it, and the news may overtake any other message.
bool JobProtocol::DepartFlushedRanks() {
  const auto flushed = std::ranges::find_if(departing_, [this](const CallPtr& call) {
    const size_t own = std::ranges::count(departing_, call->rank, &Call::rank);
    return context_.calls().CountOf(call->rank) == own;
  });
  if (flushed == departing_.end()) return false;
  const CallPtr call = std::move(*flushed);
  departing_.erase(flushed);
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
  departure.set_key_rounds(key_rounds_.completed());
  context_.Send(view().hosts(), message);
}

void JobProtocol::OnDeparture(HostId from, const peer::Departure& departure) {
  const Rank rank{departure.rank()};
  if (!view().Contains(rank) || view().HostOf(rank) != from) {
    return context_.FailOnMalformed(from, "departure");
  }
  Departures& departures = context_.departures();
  key_rounds_elsewhere_ = std::max(key_rounds_elsewhere_, departure.key_rounds());
  if (departure.left() && !departures.left(rank)) {
    departures.MarkLeft(rank);
    if (departures.PresentOn(from) == 0) sums_.OnHostInactive();
    if (from == context_.self()) {
      key_rounds_.OnLocalRankLeft();
      collectives_.OnLocalRankLeft();
    }
  }
  if (departure.closed()) {
    departures.MarkClosed(rank);
    if (!departure.left()) watchdog_.OnDeserted(from);
  }
  key_creation_.OnDeparture();
  dealer_.OnDeparture();
}

bool JobProtocol::ReportFinished() {
  const bool helper = context_.local_ranks().empty();
  if (needs_nothing_ || !context_.departures().all_closed() ||
      (!helper && key_rounds_.completed() < key_rounds_elsewhere_)) {
    return false;
  }
  needs_nothing_ = true;
  if (helper) return false;
  peer::Message message = context_.NewMessage();
  message.mutable_finished();
  context_.Send(view().hosts(), message);
  return true;
}

}  // namespace gradkv
