#include "proto/credentials.h"

#include <gtest/gtest.h>
#include <openssl/crypto.h>

#include <cstdlib>

namespace gradkv {
namespace {

// Handlers run in reverse order, so this one comes after any that OpenSSL registers.
[[noreturn]] void ValidateAndExit() {
  const auto fail_if_closed = [] { std::_Exit(OPENSSL_init_crypto(0, nullptr) == 1 ? 0 : 1); };
  if (std::atexit(fail_if_closed) != 0 || Tls{.ca = "damaged"}.Validate().ok()) std::_Exit(2);
  std::exit(3);
}

TEST(Tls, LeavesOpenSslUsableWhileTheProcessExits) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, which has not yet used it.
  EXPECT_EXIT(ValidateAndExit(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace gradkv
