// The settings of AddressSanitizer and UBSan.

extern "C" {

// A finding aborts, so that a fuzzer can say which input it was.
const char* __asan_default_options() { return "abort_on_error=1:allocator_may_return_null=1"; }
const char* __ubsan_default_options() {
  return "halt_on_error=1:abort_on_error=1:print_stacktrace=1";
}
const char* __lsan_default_options() { return "print_suppressions=0"; }

// The simulated GPUs never free a handle, so that a stale one stays invalid, nor a thread's stack
// of contexts, which destructors still use.
const char* __lsan_default_suppressions() {
  return "leak:gradkv::doubles::Stream::Create\n"
         "leak:tests/doubles/events.cc\n"
         "leak:tests/doubles/nccl.cc\n"
         "leak:gradkv::doubles::ContextStack\n";
}
}
