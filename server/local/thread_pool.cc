#include "server/local/thread_pool.h"

#include <utility>

#include "absl/log/check.h"

namespace gradkv {

ThreadPool::ThreadPool(int threads) {
  CHECK_GT(threads, 0);
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this] {
      while (auto task = Next()) std::move(task)();
    });
  }
}

ThreadPool::~ThreadPool() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
    wake_.SignalAll();
  }
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::Submit(absl::AnyInvocable<void() &&> task) {
  const absl::MutexLock lock(mutex_);
  tasks_.push_back(std::move(task));
  wake_.Signal();
}

absl::AnyInvocable<void() &&> ThreadPool::Next() {
  const absl::MutexLock lock(mutex_);
  while (tasks_.empty() && !stopping_) wake_.Wait(&mutex_);
  if (tasks_.empty()) return nullptr;
  auto task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

}  // namespace gradkv
