// The settings of ThreadSanitizer.

extern "C" {

const char* __tsan_default_options() { return "halt_on_error=1:allocator_may_return_null=1"; }

// These libraries order threads with reference counts and other atomics that the sanitizer cannot
// see, while it does see their calls of malloc, memcpy and the like. So those calls are passed
// over. No access by gradkv's code is, not even in a callback.
const char* __tsan_default_suppressions() {
  return "called_from_lib:libabsl_cord.so\n"
         "called_from_lib:libabsl_status.so\n"
         "called_from_lib:libgrpc.so\n"
         "called_from_lib:libgrpc++.so\n"
         "called_from_lib:libgpr.so\n";
}
}
