// The settings of AddressSanitizer and UBSan. Nothing is suppressed.

extern "C" {

// A finding aborts, so that a fuzzer can say which input it was.
const char* __asan_default_options() { return "abort_on_error=1"; }
const char* __ubsan_default_options() {
  return "halt_on_error=1:abort_on_error=1:print_stacktrace=1";
}
}
