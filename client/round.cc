#include "client/round.h"

#include <algorithm>
#include <string>
#include <utility>

#include "client/arguments.h"
#include "tensor/status.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

using Kind = v1::Request::CallCase;

// On the host, Init takes the key's slot whether it uses it or not, so that no push runs out of
// memory. A GPU's memory is too dear for that.
absl::StatusOr<SlotPtr> SlotFor(Round& round, const KeptSlots& kept) {
  Transfer& transfer = round.transfer;
  const bool wanted = transfer.copies() || (round.request.has_init() && !transfer.on_gpu());
  if (!wanted || !transfer.memory()->UsesSlot(transfer.bytes())) return nullptr;
  if (SlotPtr slot = kept.Find(*transfer.memory(), transfer.bytes())) return slot;
  absl::StatusOr<SlotPtr> slot = transfer.TakeSlot();
  return slot.ok() && *slot == nullptr ? SlotFor(round, kept) : slot;  // It has left the GPU.
}

absl::StatusOr<SlotPtr> Load(Round& round, const KeptSlots& kept) {
  GRADKV_ASSIGN_OR_RETURN(SlotPtr slot, SlotFor(round, kept));
  GRADKV_RETURN_IF_ERROR(round.transfer.Load(slot.get(), round.request));
  return slot;
}

void Note(Kind kind, SlotPtr slot, const v1::Reply& reply, Lanes::Record& record) {
  record.round = std::max(record.round, reply.round());
  if (reply.has_grad_norm()) record.update = {reply.grad_norm(), reply.skipped()};
  // A broadcast or gather is often large and done once, so its slot is not kept.
  const bool keeps_slot = kind != v1::Request::kBroadcast && kind != v1::Request::kGather;
  if (slot != nullptr && keeps_slot) record.slots.Keep(std::move(slot));
  if (kind == v1::Request::kDeleteKey) record = {};
}

}  // namespace

void SendRound(Session& session, Lanes& lanes, Round round, Session::OnAnswer on_answer) {
  const TurnPtr turn = round.turn;
  const Kind kind = round.request.call_case();
  Lanes::Record before = lanes.Read(turn->name);
  const std::string what =
      Describe(round.call, turn->name, round.creates ? 0 : before.RoundAfter(1));
  const bool asynchronous = before.asynchronous();
  // These may have to be sent again, when the daemon's device memory is gone.
  if (session.elastic() && (round.creates || asynchronous)) round.transfer.LeaveGpu();
  absl::StatusOr<SlotPtr> slot = Load(round, std::exchange(before.slots, {}));
  if (!slot.ok()) {
    lanes.Exit(*turn);
    std::move(on_answer)(WithContext(what, slot.status()));
    return;
  }

  CallNotes notes = round.transfer.notes();
  notes.asynchronous = asynchronous;
  auto finish = [&lanes, turn, kind, what, slot = *std::move(slot),
                 creates = std::move(round.creates), transfer = std::move(round.transfer),
                 on_answer = std::move(on_answer)](absl::StatusOr<Answer> answer) mutable {
    const absl::Status unloaded = transfer.Unload(slot, answer);
    // Slots go before the turn ends: a caller that hears of it may count on their memory.
    lanes.Exit(*turn, [&](Lanes::Record& record) {
      SlotPtr used = std::move(slot);
      if (!answer.ok()) return;
      if (creates) record.key = creates;
      Note(kind, std::move(used), answer->reply, record);
    });
    if (!unloaded.ok()) answer = WithContext(what, unloaded);
    std::move(on_answer)(std::move(answer));
  };
  session.Send(std::move(round.request), what, std::move(notes), std::move(finish));
  turn->pushed = kind == v1::Request::kPush;
}

}  // namespace gradkv::client
