#ifndef GRADKV_CLIENT_FUTURE_H_
#define GRADKV_CLIENT_FUTURE_H_

#include <atomic>
#include <memory>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "client/fork.h"
#include "client/waiting.h"

namespace gradkv {

// The outcome of a call in flight. Copies share it, and any thread may wait. Dropping a future
// does not cancel the call; Client::Close reports a failure that nobody waited for.
template <typename T = void>
class Future {
 public:
  using Result = std::conditional_t<std::is_void_v<T>, absl::Status, absl::StatusOr<T>>;

  struct State {
    Result result;  // Written once, before `done`.
    absl::Notification done;
    std::atomic<bool> seen = false;
  };

  explicit Future(std::shared_ptr<State> state) : state_(std::move(state)) {}

  bool Ready() const { return state_->done.HasBeenNotified(); }

  // Needs no timeout of its own, because every call has one.
  Result Wait() const {
    if (absl::Status forked = client::CheckNotForked(); !forked.ok() && !Ready()) return forked;
    const client::Waiting waiting;
    state_->done.WaitForNotification();
    state_->seen = true;
    return state_->result;
  }

 private:
  std::shared_ptr<State> state_;
};

}  // namespace gradkv

#endif  // GRADKV_CLIENT_FUTURE_H_
