#include "server/protocol/context.h"

#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"

namespace gradkv {

Context::Context(View view, HostId self, MemoryBudget& budget)
    : view_(std::move(view)),
      self_(self),
      budget_(budget),
      departures_(view_),
      calls_(actions_.answers, order_) {}

void Context::FinishStep() {
  ++step_;
  departures_.Reset();
}

peer::Message Context::NewMessage(const RoundId& id) const {
  peer::Message message;
  peer::Header& header = *message.mutable_header();
  header.set_incarnation(view_.proto().incarnation());
  header.set_view(view_.proto().number());
  header.set_step(step_);
  if (step_ == view_.proto().step()) header.set_attempt(view_.proto().attempt());
  header.set_space(id.space);
  header.set_name(id.name);
  header.set_generation(id.generation);
  header.set_round(id.round);
  header.set_stage(id.stage);
  return message;
}

void Context::Send(HostId to, peer::Message message) {
  if (to == self_) {
    own_messages_.push_back(std::move(message));
  } else {
    actions_.sends.push_back({to, std::move(message)});
  }
}

void Context::Send(std::span<const HostId> to, const peer::Message& message) {
  for (const HostId host : to) Send(host, message);
}

void Context::Compute(size_t bytes, absl::AnyInvocable<void() &&> work, Then then) {
  tasks_[++last_task_] = std::move(then);
  actions_.tasks.push_back({last_task_, Actions::Computation{bytes, std::move(work)}});
}

void Context::Pass(LocalPass pass, Then then) {
  tasks_[++last_task_] = std::move(then);
  actions_.tasks.push_back({last_task_, std::move(pass)});
}

void Context::FailOnMalformed(HostId from, std::string_view what) {
  Fail(absl::InternalError(absl::StrCat(view_.Describe(from), " sent a malformed ", what,
                                        "; do all daemons have the same version?")));
}

std::optional<peer::Message> Context::TakeOwnMessage() {
  if (own_messages_.empty()) return std::nullopt;
  peer::Message message = std::move(own_messages_.front());
  own_messages_.pop_front();
  return message;
}

void Context::FinishTask(uint64_t id) {
  auto task = tasks_.extract(id);
  CHECK(!task.empty());
  if (failure_.ok()) std::move(task.mapped())();
}

Actions Context::TakeActions() { return std::exchange(actions_, {}); }

}  // namespace gradkv
