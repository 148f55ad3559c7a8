#include "client/fork.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <vector>

#include "absl/base/no_destructor.h"

namespace gradkv::client {
namespace {

// Global because fork handlers take no argument. Not an absl::Mutex, whose Unlock in the child
// would hand the lock to a waiting thread that is not there.
std::mutex descriptors_mutex;
std::atomic<bool> forked = false;

std::vector<int>& Descriptors() {
  static absl::NoDestructor<std::vector<int>> descriptors;
  return *descriptors;
}

void InChild() {
  forked = true;
  for (const int descriptor : Descriptors()) close(descriptor);
  Descriptors().clear();
  descriptors_mutex.unlock();
}

}  // namespace

void WatchForks() {
  static std::once_flag once;
  std::call_once(once, [] {
    pthread_atfork([] { descriptors_mutex.lock(); }, [] { descriptors_mutex.unlock(); }, InChild);
  });
}

absl::Status CheckNotForked() {
  if (!forked) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this process was forked from one that had connected to gradkv, so it cannot use gradkv; "
      "fork before the first Connect, or exec");
}

int OpenUninherited(absl::FunctionRef<int()> open) {
  WatchForks();
  const std::lock_guard lock(descriptors_mutex);
  const int descriptor = open();
  if (descriptor >= 0) Descriptors().push_back(descriptor);
  return descriptor;
}

void CloseUninherited(int descriptor) {
  const std::lock_guard lock(descriptors_mutex);
  if (std::erase(Descriptors(), descriptor) > 0) close(descriptor);
}

}  // namespace gradkv::client
