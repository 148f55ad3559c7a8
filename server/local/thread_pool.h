#ifndef GRADKV_SERVER_LOCAL_THREAD_POOL_H_
#define GRADKV_SERVER_LOCAL_THREAD_POOL_H_

#include <deque>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"

namespace gradkv {

// Starts tasks in the order in which they were submitted.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);

  // Runs what is queued, and what that submits. Must not be called from a task.
  ~ThreadPool();

  // Thread-safe. Never runs the task itself.
  void Submit(absl::AnyInvocable<void() &&> task);

 private:
  // Empty once the pool is stopping and has nothing queued.
  absl::AnyInvocable<void() &&> Next();

  absl::Mutex mutex_;
  absl::CondVar wake_;
  std::deque<absl::AnyInvocable<void() &&>> tasks_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_THREAD_POOL_H_
