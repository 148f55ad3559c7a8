#include "server/protocol/protocol_core.h"

#include <algorithm>
#include <utility>

#include "server/protocol/hub.h"
#include "server/protocol/reading.h"
#include "server/protocol/wording.h"

namespace gradkv {

ProtocolCore::ProtocolCore(View view, HostId self, Store& store, MemoryBudget& budget,
                           absl::Duration progress_timeout, std::string data_dir)
    : store(store),
      progress_timeout(progress_timeout),
      context(std::move(view), self, budget),
      keys(context, store, memory, sums, exchanges, groups, std::move(data_dir)),
      watchdog(
          context, [this](const RoundId& id, Rank rank) { return IsAbsent(id, rank); },
          progress_timeout) {}

void ProtocolCore::Admit(const CallPtr& call, absl::Time now) {
  if (call->timeout == absl::ZeroDuration()) call->timeout = progress_timeout;
  call->arrival = std::min(call->arrival, now);  // It may come from an earlier view.
  if (!context.calls().Add(call) || !context.failure().ok()) return;
  watchdog.Note(*call, now);
  context.order().Add(call);
}

void ProtocolCore::Dispatch(const CallPtr& call) {
  switch (call->verb) {
    case Verb::kInit:
      return keys.creation().Init(call);
    case Verb::kSnapshot:
      return keys.snapshots().Begin(call);
    case Verb::kListKeys:
      return context.calls().Answer(*call, Read(store, *call));
    default:
      return call->space() == peer::Header::SPACE_KEY ? keys.OnCall(call)
                                                      : collectives.Contribute(call);
  }
}

void ProtocolCore::Receive(HostId from, peer::Message message, absl::Time now) {
  switch (message.body_case()) {
    case peer::Message::kPartial:
      return sums.OnPartial(from, message);
    case peer::Message::kTotal:
      return exchanges.OnTotal(from, message, now);
    case peer::Message::kPiece:
      return gathers.OnPiece(from, std::move(message));
    case peer::Message::kParcel:
      return keys.OnParcel(from, std::move(message), now);
    case peer::Message::kProposal:
      return keys.creation().OnProposal(from, message);
    case peer::Message::kVote:
      return keys.creation().OnVote(from, message);
    case peer::Message::kDecision:
      return keys.creation().OnDecision(from, message);
    case peer::Message::kForget:
      sums.Forget(RoundId::Of(message.header()));
      return memory.Release(RoundId::Of(message.header()));
    case peer::Message::kInquiry:
    case peer::Message::kAbsentees:
      if (const std::optional<HostId> sender = FollowRoute(context, from, message)) {
        if (message.has_inquiry()) return watchdog.OnInquiry(*sender, message, now);
        if (survey.OnAbsentees(*sender, message.absentees())) return;
        watchdog.OnAbsentees(*sender, message, now);
      }
      return;
    default:
      return context.FailOnMalformed(from, "message");
  }
}

void ProtocolCore::OnOverdue(Call& call) {
  if (call.round) {
    const absl::StatusOr<RoundId> awaited = keys.Awaited(*call.round);
    if (!awaited.ok()) return context.Fail(WithContext(call.Describe(), awaited.status()));
    watchdog.OnOverdue(call, *awaited);
  } else if (call.verb == Verb::kInit) {
    keys.creation().GiveUp(call);
  } else if (call.verb == Verb::kSnapshot) {
    keys.snapshots().GiveUp(call);
  } else {
    call.deadline = absl::InfiniteFuture();  // It waits for daemons, or for calls with deadlines.
  }
}

void ProtocolCore::OnTaskDone(uint64_t task, const absl::Status& status) {
  if (!status.ok()) context.Fail(WithContext(context.view().Describe(context.self()), status));
  context.FinishTask(task);
}

std::optional<RoundId> ProtocolCore::CurrentRound(peer::Header::Space space,
                                                  const std::string& name) const {
  if (space == peer::Header::SPACE_KEY) return keys.rounds().CurrentRound(name);
  if (space == peer::Header::SPACE_COLLECTIVE || space == peer::Header::SPACE_CHECKPOINT) {
    return collectives.CurrentRound(space, name);
  }
  return std::nullopt;
}

bool ProtocolCore::IsAbsent(const RoundId& id, Rank rank) const {
  if (id.space == peer::Header::SPACE_STEP) return !IsWaitingInRound(rank);
  const std::optional<RoundId> current = CurrentRound(id.space, id.name);
  if (!current || current->generation != id.generation) return false;
  if (current->round != id.round) return current->round < id.round;
  return id.space == peer::Header::SPACE_KEY ? !keys.rounds().HasArrived(id.name, rank)
                                             : !collectives.HasArrived(id, rank);
}

bool ProtocolCore::IsWaitingInRound(Rank rank) const {
  const auto waits = [rank](const Call& call) { return call.rank == rank && call.round; };
  return !context.calls().Select(waits).empty();
}

}  // namespace gradkv
