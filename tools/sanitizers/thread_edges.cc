// Tells ThreadSanitizer how Abseil and gRPC order threads, which it cannot see in libraries that
// were built without it. Each function here takes the place of the library's, for the program and
// for the other libraries, and calls it.

#include <dlfcn.h>
#include <grpc/grpc.h>
#include <grpcpp/support/callback_common.h>
#include <sanitizer/tsan_interface.h>

#include <cstdlib>
#include <memory>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/synchronization/blocking_counter.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

// The runtime has these, but its header does not declare them.
extern "C" void __tsan_ignore_thread_begin();
extern "C" void __tsan_ignore_thread_end();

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
  static bool Check(void* address) {
    Acquire(address);
    const auto* const self = static_cast<const GuardedCondition*>(address);
    Acquire(self->mutex);
    const bool holds = self->condition.Eval();
    Release(self->mutex);
    return holds;
  }

  // With this constructor, only the library touches the result.
  absl::Condition Share() {
    Release(this);
    return {Check, static_cast<void*>(this)};
  }

  const absl::Mutex* mutex;
  const absl::Condition& condition;
};

// HasBeenNotified is inline, and reads the flag that follows the mutex.
const void* FlagOf(const absl::Notification* notification) {
  return reinterpret_cast<const char*>(notification) + sizeof(absl::Mutex);
}

const char cords = 0;  // Stands for the reference counts of all Cords.

struct SliceOwner {
  static void Free(void* address) {
    Acquire(address);
    const std::unique_ptr<SliceOwner> owner(static_cast<SliceOwner*>(address));
    owner->destroy(owner->user_data);
  }

  void (*destroy)(void*);
  void* user_data;
};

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
  GuardedCondition guarded{this, cond};
  const bool holds = original(this, guarded.Share(), t, write);
  Acquire(this);
  return holds;
}

bool Mutex::AwaitCommon(const Condition& cond, KernelTimeout t) {
  static const auto original = Original<bool(Mutex*, const Condition&, KernelTimeout)>();
  GuardedCondition guarded{this, cond};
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

void Cord::DestroyCordSlow() {
  static const auto original = Original<void(Cord*)>();
  Release(&cords);
  original(this);
}

// The library drops references in many more places, so what the last one sets off goes unchecked.
void cord_internal::CordRep::Destroy(CordRep* rep) {
  static const auto original = Original<void(CordRep*)>();
  Acquire(&cords);
  __tsan_ignore_thread_begin();
  original(rep);
  __tsan_ignore_thread_end();
}

// Likewise for the last reference to an error.
void status_internal::StatusRep::Unref() const {
  static const auto original = Original<void(const StatusRep*)>();
  __tsan_ignore_thread_begin();
  original(this);
  __tsan_ignore_thread_end();
}

}  // namespace absl

extern "C" {

// A slice is made before it is freed.
grpc_slice grpc_slice_new_with_user_data(void* p, size_t len, void (*destroy)(void*),
                                         void* user_data) {
  static const auto original = Original<decltype(grpc_slice_new_with_user_data)>();
  auto* const owner = new SliceOwner{destroy, user_data};
  Release(owner);
  return original(p, len, SliceOwner::Free, owner);
}

// A batch of operations begins before its tag comes back, from a queue or as a callback.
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
