#include "server/io/event_loop.h"

#include <chrono>
#include <utility>

namespace gradkv {
namespace {

// Touching this much takes about as long as waking another thread.
constexpr size_t kWorthAThread = size_t{64} << 10;

}  // namespace

absl::Time SteadyNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

EventLoop::EventLoop(ThreadPool& pool) : pool_(pool), timer_thread_([this] { RunTimers(); }) {}

EventLoop::~EventLoop() { Stop(); }

void EventLoop::Run(Event event) {
  {
    const absl::MutexLock lock(mutex_);
    if (std::exchange(running_, true)) return events_.push_back(std::move(event));
  }
  while (true) {
    std::exchange(event, nullptr)();  // What it captured is destroyed here, as part of the event.
    const absl::MutexLock lock(mutex_);
    running_ = !events_.empty();
    if (!running_) return;
    event = std::move(events_.front());
    events_.pop_front();
  }
}

void EventLoop::After(absl::Duration delay, Event event) {
  if (delay == absl::InfiniteDuration()) return;
  const absl::MutexLock lock(timer_mutex_);
  const auto timer = timers_.emplace(SteadyNow() + delay, std::move(event));
  if (timer == timers_.begin()) timers_changed_.Signal();
}

void EventLoop::Offload(size_t bytes, Event work, Event then) {
  if (bytes < kWorthAThread) {
    std::exchange(work, nullptr)();
    return Run(std::move(then));
  }
  RunOn(pool_, std::move(work), std::move(then));
}

void EventLoop::OffloadBlocking(Event work, Event then) {
  RunOn(disk_thread_, std::move(work), std::move(then));
}

void EventLoop::RunOn(ThreadPool& pool, Event work, Event then) {
  pool.Submit([this, hold = Hold(), work = std::move(work), then = std::move(then)]() mutable {
    std::exchange(work, nullptr)();
    Run(std::move(then));
  });
}

std::shared_ptr<void> EventLoop::Hold() {
  const absl::MutexLock lock(mutex_);
  ++holds_;
  return std::shared_ptr<EventLoop>(this, [](EventLoop* loop) {
    const absl::MutexLock lock(loop->mutex_);
    --loop->holds_;
  });
}

void EventLoop::Stop() {
  {
    const absl::MutexLock lock(timer_mutex_);
    stopping_ = true;
    timers_changed_.Signal();
  }
  if (timer_thread_.joinable()) timer_thread_.join();
  const auto quiet = [this]()
                         ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !running_ && holds_ == 0; };
  const absl::MutexLock lock(mutex_, absl::Condition(&quiet));
}

void EventLoop::RunTimers() {
  while (true) {
    Event due;
    {
      const absl::MutexLock lock(timer_mutex_);
      if (stopping_) return;
      const absl::Duration wait =
          timers_.empty() ? absl::InfiniteDuration() : timers_.begin()->first - SteadyNow();
      if (wait > absl::ZeroDuration()) {
        timers_changed_.WaitWithTimeout(&timer_mutex_, wait);
        continue;
      }
      due = std::move(timers_.extract(timers_.begin()).mapped());
    }
    Run(std::move(due));
  }
}

}  // namespace gradkv
