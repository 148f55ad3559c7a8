#ifndef GRADKV_SERVER_LOCAL_COUNTDOWN_H_
#define GRADKV_SERVER_LOCAL_COUNTDOWN_H_

#include <cstddef>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace gradkv {

// Calls `done` with the first error, if any, when the last of several parts finishes.
class Countdown {
 public:
  using Done = absl::AnyInvocable<void(absl::Status) &&>;

  Countdown(size_t parts, Done done) : left_(parts), done_(std::move(done)) {}

  // Thread-safe.
  void Finish(const absl::Status& status) {
    absl::ReleasableMutexLock lock(mutex_);
    status_.Update(status);
    if (--left_ > 0) return;
    Done done = std::move(done_);
    absl::Status outcome = status_;
    lock.Release();
    std::move(done)(std::move(outcome));
  }

 private:
  absl::Mutex mutex_;
  size_t left_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  Done done_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_COUNTDOWN_H_
