// Usage: faults NAME. Makes that mistake, for a sanitizer to find.

#include <array>
#include <atomic>
#include <climits>
#include <cstdint>
#include <memory>
#include <string_view>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

namespace {

// Two threads write one after the other, with nothing to order them but their mutexes.
void WriteUnder(absl::Mutex& first, absl::Mutex& second) {
  int64_t value = 0;  // The sanitizer remembers only a few accesses to any eight bytes.
  std::atomic<bool> written = false;
  const std::jthread thread([&] {
    const absl::MutexLock lock(first);
    ++value;
    written.store(true, std::memory_order_relaxed);
  });
  while (!written.load(std::memory_order_relaxed)) std::this_thread::yield();
  const absl::MutexLock lock(second);
  ++value;
}

int PassByConditionAndNotification() {
  absl::Mutex mutex;
  absl::Notification notification;
  bool ready = false;
  int value = 0;
  const std::jthread thread([&] {
    const absl::MutexLock lock(mutex, absl::Condition(&ready));
    --value;
    notification.Notify();
  });
  ++value;
  {
    const absl::MutexLock lock(mutex);
    ready = true;
  }
  while (!notification.HasBeenNotified()) std::this_thread::yield();
  return value;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const std::string_view name = argv[1];
  std::array<absl::Mutex, 2> mutexes;
  if (name == "overrun") return std::make_unique<char[]>(argc)[argc];
  if (name == "overflow") return INT_MAX - 1 + argc;
  if (name == "leak") std::thread([] { std::make_unique<int>().release(); }).join();  // NOLINT
  if (name == "race") WriteUnder(mutexes[0], mutexes[1]);
  WriteUnder(mutexes[0], mutexes[0]);
  return PassByConditionAndNotification();
}
