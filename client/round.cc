#include "client/round.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "client/arguments.h"

namespace gradkv::client {
namespace {

using Kind = v1::Request::CallCase;

// Init takes the key's slot whether it uses it or not, so that no push runs out of memory.
absl::StatusOr<SlotPtr> SlotFor(const Round& round, SharedMemory& memory, SlotPtr current) {
  const size_t bytes = round.transfer.bytes();
  if (!memory.UsesSlot(bytes) || !(round.transfer.copies() || round.request.has_init())) {
    return nullptr;
  }
  if (current != nullptr && current->range.size >= bytes) return current;
  return memory.TakeSlot(bytes);
}

Lanes::Record RecordAfter(Kind kind, Lanes::Record record, const Transfer& transfer, SlotPtr slot,
                          const v1::Reply& reply) {
  if (kind == v1::Request::kDeleteKey) return {};
  record.round = std::max(record.round, reply.round());
  if (kind == v1::Request::kInit) record.spec = transfer.spec();
  // A broadcast or gather is often large and done once, so its slot is not kept.
  const bool keeps_slot = kind != v1::Request::kBroadcast && kind != v1::Request::kGather;
  if (slot != nullptr && keeps_slot) record.slot = std::move(slot);
  return record;
}

}  // namespace

void SendRound(Session& session, SharedMemory& memory, Lanes& lanes, Round round,
               Session::OnAnswer on_answer) {
  const TurnPtr turn = round.turn;
  const Kind kind = round.request.call_case();
  Lanes::Record record = lanes.Read(turn->name);
  const std::string what =
      Describe(round.call, turn->name, kind == v1::Request::kInit ? 0 : record.round + 1);
  absl::StatusOr<SlotPtr> slot = SlotFor(round, memory, record.slot);
  if (!slot.ok()) {
    lanes.Exit(*turn);
    std::move(on_answer)(Prefix(what, slot.status()));
    return;
  }
  round.transfer.Load(slot->get(), round.request);

  auto finish = [&lanes, turn, kind, what, record = std::move(record), slot = *std::move(slot),
                 transfer = std::move(round.transfer),
                 on_answer = std::move(on_answer)](absl::StatusOr<Answer> answer) mutable {
    std::optional<Lanes::Record> after;
    if (answer.ok()) {
      const absl::Status unloaded = transfer.Unload(slot.get(), *answer);
      after = RecordAfter(kind, std::move(record), transfer, slot, answer->reply);
      if (!unloaded.ok()) answer = Prefix(what, unloaded);
    }
    slot = nullptr;  // A caller that hears of the end may count on the memory being free.
    lanes.Exit(*turn, std::move(after));
    std::move(on_answer)(std::move(answer));
  };
  session.Send(std::move(round.request), what, std::move(finish));
  turn->pushed = kind == v1::Request::kPush;
}

}  // namespace gradkv::client
