#ifndef GRADKV_SERVER_API_EVENT_GATE_H_
#define GRADKV_SERVER_API_EVENT_GATE_H_

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "device/cuda_export.h"
#include "server/io/event_loop.h"

namespace gradkv {

// Lets one session's calls through in order, each once its event is reached. Events are polled,
// because a stream or a thread that waited for one would be lost with its worker. On the event
// loop.
class EventGate : public std::enable_shared_from_this<EventGate> {
 public:
  using Go = absl::AnyInvocable<void(const absl::Status&) &&>;

  // A call stops waiting when `health` gives an error, and gets that error.
  EventGate(EventLoop& loop, std::function<absl::Status()> health)
      : loop_(loop), health_(std::move(health)) {}

  // `event` may be null. `go` runs once, perhaps before this returns.
  void Enter(std::shared_ptr<const ExportedEvent> event, absl::Duration timeout, Go go);

  // Those who wait get Cancelled. Nobody may enter afterwards.
  void Cancel();

  bool empty() const { return waiting_.empty(); }

 private:
  struct Waiter {
    std::shared_ptr<const ExportedEvent> event;
    absl::Time since;
    absl::Duration timeout;
    Go go;
  };
  struct Poll;

  void StartPoll();
  void FinishPoll(const Poll& poll);
  void LetFirstGo(const absl::Status& status);

  EventLoop& loop_;
  const std::function<absl::Status()> health_;
  std::deque<Waiter> waiting_;  // While there are any, a poll is running or due.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_API_EVENT_GATE_H_
