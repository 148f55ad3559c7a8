#ifndef GRADKV_CLIENT_OUTCOME_H_
#define GRADKV_CLIENT_OUTCOME_H_

// Between the callbacks that end calls and the futures that callers hold.

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/fork.h"
#include "client/future.h"

namespace gradkv::client {

// Ends a call. A function that takes one either returns an error and has sent nothing, or returns
// OK and runs it once, on any thread.
template <typename T = void>
using Done = std::function<void(typename Future<T>::Result)>;

// A callback to run `count` times, whose last run passes the first failure to `done`.
Done<> AfterAll(size_t count, Done<> done);

// The failures of futures, kept until someone has waited for them. Thread-safe.
class Failures {
 public:
  using Seen = std::shared_ptr<const std::atomic<bool>>;

  void Add(const absl::Status& failure, Seen seen);
  absl::Status FirstUnseen() const;

 private:
  mutable absl::Mutex mutex_;
  std::vector<std::pair<absl::Status, Seen>> failures_ ABSL_GUARDED_BY(mutex_);
};

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Calls `start` with a Done<T>, except in a forked child. `failures` may be null.
template <typename T, typename Start>
Future<T> Launch(Failures* failures, Start start) {
  const auto state = std::make_shared<typename Future<T>::State>();
  absl::Status refusal = CheckNotForked();
  if (!refusal.ok()) failures = nullptr;
  const Done<T> done = [state, failures](Future<T>::Result result) {
    if (failures != nullptr && !result.ok()) failures->Add(StatusOf(result), {state, &state->seen});
    state->result = std::move(result);
    state->done.Notify();
  };
  if (refusal.ok()) refusal = start(done);
  if (!refusal.ok()) done(refusal);
  return Future<T>(state);
}

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_OUTCOME_H_
