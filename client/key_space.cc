#include "client/key_space.h"

#include <optional>
#include <utility>

#include "client/arguments.h"
#include "proto/convert.h"
#include "tensor/status.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

absl::StatusOr<std::vector<KeyInfo>> ReadKeyInfos(const absl::StatusOr<Answer>& answer) {
  GRADKV_RETURN_IF_ERROR(answer.status());
  std::vector<KeyInfo> infos;
  for (const v1::KeyInfo& wire : answer->reply.keys()) {
    KeyInfo& info = infos.emplace_back(KeyInfo{.key = wire.key(), .round = wire.round()});
    GRADKV_ASSIGN_OR_RETURN(info.tensor, FromProto(wire.tensor()));
    GRADKV_ASSIGN_OR_RETURN(info.rule, FromProto(wire.rule(), info.tensor.dtype));
    if (wire.has_table()) {
      GRADKV_ASSIGN_OR_RETURN(info.table, FromProto(wire.table()));
    }
  }
  return infos;
}

// A read that cannot borrow the key's slot needs one of its own on a GPU. On the host it gets its
// result in a segment that the daemon makes.
absl::StatusOr<SlotPtr> LoadRead(Transfer& transfer, SlotPtr slot, v1::Request& request) {
  if (slot == nullptr && transfer.on_gpu() && transfer.copies()) {
    GRADKV_ASSIGN_OR_RETURN(slot, transfer.TakeSlot());
  }
  GRADKV_RETURN_IF_ERROR(transfer.Load(slot.get(), request));
  return slot;
}

}  // namespace

absl::StatusOr<std::vector<KeyInfo>> KeySpace::List() {
  const auto start = [this](const Done<std::vector<KeyInfo>>& done) {
    v1::Request request;
    request.mutable_list_keys();
    // The lanes learn on the stream's thread, and so in order with the answers to deletes.
    session_.Send(std::move(request), "keys", {},
                  [this, done](const absl::StatusOr<Answer>& answer) {
                    absl::StatusOr<std::vector<KeyInfo>> infos = ReadKeyInfos(answer);
                    if (infos.ok()) {
                      for (const KeyInfo& info : *infos) lanes_.Learn(info);
                    }
                    done(std::move(infos));
                  });
    return absl::OkStatus();
  };
  return Launch<std::vector<KeyInfo>>(/*failures=*/nullptr, start).Wait();
}

absl::Status KeySpace::Check(std::string_view call, Keys keys, Fits fits) {
  if (CheckAgainstKnown(call, keys, fits).ok()) return absl::OkStatus();
  GRADKV_RETURN_IF_ERROR(WithContext(Describe(call, keys.front().name), List().status()));
  return CheckAgainstKnown(call, keys, fits);
}

absl::Status KeySpace::CheckAgainstKnown(std::string_view call, Keys keys, Fits fits) const {
  for (size_t i = 0; i < keys.size(); ++i) {
    const std::optional<KeyFacts> key = lanes_.Read(keys[i].name).key;
    const absl::Status status =
        key ? fits(i, *key) : absl::NotFoundError("no such key; init it first");
    if (!status.ok()) return WithContext(Describe(call, keys[i].name), status);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<TurnPtr>> KeySpace::Enter(std::string_view call, Keys keys, Fits fits,
                                                     bool deletes) {
  std::vector<TurnPtr> turns = lanes_.Enter(keys, deletes);
  absl::Status status = Check(call, keys, fits);
  if (status.ok()) return turns;
  for (const TurnPtr& turn : turns) lanes_.Exit(*turn);
  return status;
}

void KeySpace::Send(Round round, const Done<>& done) {
  SendRound(session_, lanes_, std::move(round),
            [done](const absl::StatusOr<Answer>& answer) { done(answer.status()); });
}

void KeySpace::SendRead(std::string_view call, const std::string& key, v1::Request request,
                        Transfer transfer, const Done<>& done) {
  const bool borrows = request.has_pull() && transfer.copies();
  Lanes::PullTicket ticket =
      lanes_.BeginPull(key, borrows ? transfer.memory() : nullptr, transfer.bytes());
  const bool borrowed = ticket.slot != nullptr;
  const std::string what = Describe(call, key, ticket.round);
  absl::StatusOr<SlotPtr> slot = LoadRead(transfer, std::move(ticket.slot), request);
  if (!slot.ok()) {
    if (borrowed) lanes_.ReturnSlot(key);
    return done(WithContext(what, slot.status()));
  }
  CallNotes notes = transfer.notes();
  session_.Send(std::move(request), what, std::move(notes),
                [this, key, what, done, borrowed, transfer = std::move(transfer),
                 slot = *std::move(slot)](const absl::StatusOr<Answer>& answer) mutable {
                  absl::Status status = answer.status();
                  status.Update(WithContext(what, transfer.Unload(slot, answer)));
                  if (!borrowed && slot != nullptr && answer.ok()) lanes_.OfferSlot(key, slot);
                  slot = nullptr;
                  if (borrowed) lanes_.ReturnSlot(key);
                  done(status);
                });
}

void KeySpace::SendRead(std::string_view call, const std::string& key, v1::Request request,
                        Session::OnAnswer on_answer, CallNotes notes) {
  const uint64_t round = lanes_.BeginPull(key, nullptr, 0).round;
  session_.Send(std::move(request), Describe(call, key, round), std::move(notes),
                std::move(on_answer));
}

}  // namespace gradkv::client
