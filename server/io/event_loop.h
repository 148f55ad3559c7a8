#ifndef GRADKV_SERVER_IO_EVENT_LOOP_H_
#define GRADKV_SERVER_IO_EVENT_LOOP_H_

#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/local/thread_pool.h"

namespace gradkv {

// Runs events one at a time, in order, so that a daemon's state needs no locks. It has no thread
// for them: whoever finds it idle runs what is queued, which saves a wake-up on every message.
// Events must not block. Thread-safe.
class EventLoop {
 public:
  using Event = absl::AnyInvocable<void() &&>;

  explicit EventLoop(ThreadPool& pool);
  ~EventLoop();

  // From inside an event, this only queues.
  void Run(Event event);

  // Dropped if the loop stops first.
  void After(absl::Duration delay, Event event);

  // Runs `work` on the pool, unless `bytes` is too little to be worth the trip, and then `then` as
  // an event.
  void Offload(size_t bytes, Event work, Event then);

  // The same for work that waits for a disk, which has one thread of its own.
  void OffloadBlocking(Event work, Event then);

  // Held by whatever will call Run from another thread.
  std::shared_ptr<void> Hold();

  // Drops the timers, and waits until there are no holds and no events.
  void Stop();

 private:
  void RunTimers();
  void RunOn(ThreadPool& pool, Event work, Event then);

  ThreadPool& pool_;
  ThreadPool disk_thread_{1};

  absl::Mutex mutex_;
  std::deque<Event> events_ ABSL_GUARDED_BY(mutex_);
  bool running_ ABSL_GUARDED_BY(mutex_) = false;
  size_t holds_ ABSL_GUARDED_BY(mutex_) = 0;

  absl::Mutex timer_mutex_;
  absl::CondVar timers_changed_;
  std::multimap<absl::Time, Event> timers_ ABSL_GUARDED_BY(timer_mutex_);
  bool stopping_ ABSL_GUARDED_BY(timer_mutex_) = false;
  std::thread timer_thread_;
};

// The time on a clock that nobody can set, for timeouts. It is not the time of day.
absl::Time SteadyNow();

}  // namespace gradkv

#endif  // GRADKV_SERVER_IO_EVENT_LOOP_H_
