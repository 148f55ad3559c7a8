#include "server/protocol/pending_calls.h"

#include <algorithm>
#include <utility>

#include "proto/convert.h"
#include "server/protocol/wording.h"

namespace gradkv {
namespace {

// A second save or load waits for the first in CallOrder.
bool TakesSeat(const Call& call) { return call.is_round() && !call.is_checkpoint(); }

}  // namespace

bool PendingCalls::Add(const CallPtr& call) {
  if (TakesSeat(*call) &&
      !seats_.emplace(call->rank, call->session, call->space(), call->name).second) {
    answers_.push_back(
        {call->id, Refusal(*call, absl::FailedPreconditionError(
                                      "this worker's previous call on the name is unanswered"))});
    return false;
  }
  calls_[call->id] = call;
  ++counts_[call->rank];
  return true;
}

void PendingCalls::Answer(Call& call, v1::Reply reply) {
  const auto entry = calls_.extract(call.id);
  if (entry.empty()) return;
  if (TakesSeat(call)) seats_.erase(Seat(call.rank, call.session, call.space(), call.name));
  --counts_[call.rank];
  order_.OnAnswered(call);
  call.input = {};
  call.output.reset();
  call.reservation.reset();
  answers_.push_back({call.id, std::move(reply)});
}

void PendingCalls::Refuse(Call& call, const absl::Status& status) {
  Answer(call, Refusal(call, status));
}

CallPtr PendingCalls::Find(uint64_t id) const {
  const auto found = calls_.find(id);
  return found == calls_.end() ? nullptr : found->second;
}

size_t PendingCalls::CountOf(Rank rank) const {
  const auto found = counts_.find(rank);
  return found == counts_.end() ? 0 : found->second;
}

std::vector<CallPtr> PendingCalls::Select(absl::FunctionRef<bool(const Call&)> wanted) const {
  std::vector<CallPtr> selected;
  for (const auto& [id, call] : calls_) {
    if (wanted(*call)) selected.push_back(call);
  }
  std::ranges::sort(selected, {}, [](const CallPtr& call) { return call->id; });
  return selected;
}

v1::Reply Refusal(const Call& call, const absl::Status& status) {
  v1::Reply reply;
  *reply.mutable_error() = ToProto(WithContext(call.Describe(), status));
  return reply;
}

}  // namespace gradkv
