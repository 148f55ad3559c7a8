#include "server/protocol/call_order.h"

namespace gradkv {

void CallOrder::Add(CallPtr call) {
  // A loader fetches batches ahead on a thread of its own, and they touch no key.
  if (call->is_about_batches()) return ready_.push_back(std::move(call));
  Caller& caller = callers_[{call->rank, call->session}];
  caller.held.push_back(std::move(call));
  Admit(caller);
}

void CallOrder::Admit(Caller& caller) {
  while (!caller.held.empty() && !caller.alone) {
    CallPtr& call = caller.held.front();
    // A snapshot may be waiting for rounds that come after the save.
    const bool awaited = !call->is_departure() && call->verb != Verb::kSnapshot;
    if (call->runs_alone() && !caller.begun.empty()) return;
    caller.alone = call->runs_alone();
    if (awaited) caller.begun.insert(call->id);
    ready_.push_back(std::move(call));
    caller.held.pop_front();
  }
}

CallPtr CallOrder::Next() {
  if (ready_.empty()) return nullptr;
  CallPtr call = std::move(ready_.front());
  ready_.pop_front();
  return call;
}

bool CallOrder::TakeTurn(const CallPtr& call) {
  std::deque<CallPtr>& turns = callers_.at({call->rank, call->session}).turns[call->name];
  if (turns.empty() || turns.front() != call) turns.push_back(call);
  return turns.front() == call;
}

void CallOrder::OnAnswered(const Call& call) {
  const auto found = callers_.find({call.rank, call.session});
  if (found == callers_.end()) return;
  Caller& caller = found->second;
  if (const auto turns = caller.turns.find(call.name);
      turns != caller.turns.end() && turns->second.front().get() == &call) {
    turns->second.pop_front();
    turns->second.empty() ? caller.turns.erase(turns) : ready_.push_back(turns->second.front());
  }
  if (caller.begun.erase(call.id) > 0) caller.alone = false;
  Admit(caller);
  if (call.by_reader() && caller.begun.empty()) callers_.erase(found);
}

}  // namespace gradkv
