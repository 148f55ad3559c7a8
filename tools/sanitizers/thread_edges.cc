// Tells ThreadSanitizer how Abseil and gRPC order threads, which it cannot see in libraries that
// were built without it. Each function here takes the place of the library's, for the program and
// for the other libraries, and calls it.

#include <dlfcn.h>
#include <grpc/grpc.h>
#include <grpcpp/support/callback_common.h>
#include <sanitizer/tsan_interface.h>

#include <cstdlib>

#include "absl/synchronization/blocking_counter.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

namespace {

// What a thread did before a Release comes before what follows a later Acquire of that address.
void Release(const void* address) { __tsan_release(const_cast<void*>(address)); }
void Acquire(const void* address) { __tsan_acquire(const_cast<void*>(address)); }

// The library's function of the same name as the caller.
template <typename Function>
[[gnu::noinline]] Function* Original() {
  Dl_info caller;
  if (dladdr(__builtin_return_address(0), &caller) == 0) std::abort();
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, caller.dli_sname));
}

// Abseil checks a condition on any thread that has the mutex, inside the calls below.
struct GuardedCondition {
  static bool Check(const GuardedCondition* self) {
    Acquire(self->mutex);
    Acquire(self);
    const bool holds = self->condition.Eval();
    Release(self->mutex);
    return holds;
  }

  absl::Condition Share() const {
    Release(this);
    return {Check, this};
  }

  const absl::Mutex* mutex;
  const absl::Condition& condition;
};

// HasBeenNotified is inline, and reads the flag that follows the mutex.
const void* FlagOf(const absl::Notification* notification) {
  return reinterpret_cast<const char*>(notification) + sizeof(absl::Mutex);
}

}  // namespace

namespace absl {

using synchronization_internal::KernelTimeout;

ABSL_NO_THREAD_SAFETY_ANALYSIS void Mutex::lock() {
  static const auto original = Original<void(Mutex*)>();
  original(this);
  Acquire(this);
}

ABSL_NO_THREAD_SAFETY_ANALYSIS void Mutex::lock_shared() {
  static const auto original = Original<void(Mutex*)>();
  original(this);
  Acquire(this);
}

ABSL_NO_THREAD_SAFETY_ANALYSIS bool Mutex::try_lock() {
  static const auto original = Original<bool(Mutex*)>();
  const bool locked = original(this);
  if (locked) Acquire(this);
  return locked;
}

ABSL_NO_THREAD_SAFETY_ANALYSIS void Mutex::unlock() {
  static const auto original = Original<void(Mutex*)>();
  Release(this);
  original(this);
}

ABSL_NO_THREAD_SAFETY_ANALYSIS void Mutex::unlock_shared() {
  static const auto original = Original<void(Mutex*)>();
  Release(this);
  original(this);
}

bool Mutex::LockWhenCommon(const Condition& cond, KernelTimeout t, bool write) {
  static const auto original = Original<bool(Mutex*, const Condition&, KernelTimeout, bool)>();
  const GuardedCondition guarded{this, cond};
  const bool holds = original(this, guarded.Share(), t, write);
  Acquire(this);
  return holds;
}

bool Mutex::AwaitCommon(const Condition& cond, KernelTimeout t) {
  static const auto original = Original<bool(Mutex*, const Condition&, KernelTimeout)>();
  const GuardedCondition guarded{this, cond};
  Release(this);
  const bool holds = original(this, guarded.Share(), t);
  Acquire(this);
  return holds;
}

bool CondVar::WaitCommon(Mutex* mutex, KernelTimeout t) {
  static const auto original = Original<bool(CondVar*, Mutex*, KernelTimeout)>();
  Release(mutex);
  const bool timed_out = original(this, mutex, t);
  Acquire(mutex);
  return timed_out;
}

void Notification::Notify() {
  static const auto original = Original<void(Notification*)>();
  Release(FlagOf(this));
  original(this);
}

void Notification::WaitForNotification() const {
  static const auto original = Original<void(const Notification*)>();
  original(this);
  Acquire(FlagOf(this));
}

bool Notification::WaitForNotificationWithTimeout(Duration timeout) const {
  static const auto original = Original<bool(const Notification*, Duration)>();
  return original(this, timeout) && HasBeenNotified();
}

bool BlockingCounter::DecrementCount() {
  static const auto original = Original<bool(BlockingCounter*)>();
  Release(this);
  return original(this);
}

void BlockingCounter::Wait() {
  static const auto original = Original<void(BlockingCounter*)>();
  original(this);
  Acquire(this);
}

}  // namespace absl

// A batch of gRPC's operations begins before its tag comes back, from a queue or as a callback.
extern "C" {

grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops, void* tag,
                                      void* reserved) {
  static const auto original = Original<decltype(grpc_call_start_batch)>();
  Release(tag);
  return original(call, ops, nops, tag, reserved);
}

grpc_event grpc_completion_queue_next(grpc_completion_queue* cq, gpr_timespec deadline,
                                      void* reserved) {
  static const auto original = Original<decltype(grpc_completion_queue_next)>();
  const grpc_event event = original(cq, deadline, reserved);
  if (event.type == GRPC_OP_COMPLETE) Acquire(event.tag);
  return event;
}

// In place of the inline CallbackWithSuccessTag::StaticRun.
void RunCallback(grpc_completion_queue_functor* tag, int ok) asm(
    "_ZN4grpc8internal22CallbackWithSuccessTag9StaticRunEP29grpc_completion_queue_functori");
void RunCallback(grpc_completion_queue_functor* tag, int ok) {
  Acquire(tag);
  static_cast<grpc::internal::CallbackWithSuccessTag*>(tag)->force_run(ok != 0);
}
}
