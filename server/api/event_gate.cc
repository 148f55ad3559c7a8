#include "server/api/event_gate.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/protocol/wording.h"

namespace gradkv {
namespace {

constexpr size_t kMostInPoll = 256;

// Polls thin out, so that they add about the same small part to a wait of any length.
absl::Duration PauseAfter(absl::Duration waited) {
  return std::clamp(waited / 64, absl::Microseconds(50), absl::Milliseconds(10));
}

}  // namespace

// Of the first waiters, up to the first whose event is not reached.
struct EventGate::Poll {
  void Run() {
    for (; passed < events.size(); ++passed) {
      if (events[passed] == nullptr) continue;
      const absl::StatusOr<bool> reached = events[passed]->Reached();
      error = reached.status();
      if (!reached.value_or(false)) return;
    }
  }

  std::vector<std::shared_ptr<const ExportedEvent>> events;
  size_t passed = 0;
  absl::Status error;
};

void EventGate::Enter(std::shared_ptr<const ExportedEvent> event, absl::Duration timeout, Go go) {
  if (event == nullptr && waiting_.empty()) return std::move(go)(absl::OkStatus());
  waiting_.push_back({std::move(event), SteadyNow(), timeout, std::move(go)});
  if (waiting_.size() == 1) StartPoll();
}

void EventGate::Cancel() {
  while (!waiting_.empty()) LetFirstGo(absl::CancelledError("the session has ended"));
}

// On the pool, since even a query waits while another thread is busy in the driver.
void EventGate::StartPoll() {
  auto poll = std::make_unique<Poll>();
  for (size_t i = 0; i < std::min(waiting_.size(), kMostInPoll); ++i) {
    poll->events.push_back(waiting_[i].event);
  }
  EventLoop::Event run = [poll = poll.get()] { poll->Run(); };
  loop_.Offload(std::numeric_limits<size_t>::max(), std::move(run),
                [self = shared_from_this(), poll = std::move(poll)] { self->FinishPoll(*poll); });
}

void EventGate::FinishPoll(const Poll& poll) {
  for (size_t i = 0; i < poll.passed && !waiting_.empty(); ++i) LetFirstGo(absl::OkStatus());
  if (poll.passed < poll.events.size() && !waiting_.empty()) {
    const Waiter& first = waiting_.front();
    const absl::Duration waited = SteadyNow() - first.since;
    absl::Status status = health_();
    status.Update(poll.error);
    if (waited >= first.timeout) {
      status.Update(absl::DeadlineExceededError(absl::StrCat(
          "the caller's CUDA stream did not reach this call in ", InSeconds(first.timeout))));
    }
    if (status.ok()) {
      return loop_.After(PauseAfter(waited), [self = shared_from_this()] { self->StartPoll(); });
    }
    LetFirstGo(status);
  }
  if (!waiting_.empty()) StartPoll();
}

void EventGate::LetFirstGo(const absl::Status& status) {
  Go go = std::move(waiting_.front().go);
  waiting_.pop_front();
  std::move(go)(status);
}

}  // namespace gradkv
