#ifndef GRADKV_TESTS_END_TO_END_CHECKS_H_
#define GRADKV_TESTS_END_TO_END_CHECKS_H_

// Assertions on a Status, a StatusOr or a Future, which they wait for.

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/future.h"

#define EXPECT_OK(...) EXPECT_EQ(::gradkv::StatusOf(__VA_ARGS__), absl::OkStatus())
#define ASSERT_OK(...) ASSERT_EQ(::gradkv::StatusOf(__VA_ARGS__), absl::OkStatus())

// EXPECT_FAILS(kv.Pull("w"), kNotFound, "words in", "the message");
#define EXPECT_FAILS(outcome, code, ...) \
  EXPECT_TRUE(::gradkv::Fails(::gradkv::StatusOf(outcome), absl::StatusCode::code, {__VA_ARGS__}))

namespace gradkv {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

template <typename T>
absl::Status StatusOf(const Future<T>& future) {
  return StatusOf(future.Wait());
}

testing::AssertionResult Fails(const absl::Status& status, absl::StatusCode code,
                               const std::vector<std::string>& words);

// Polls for what another process will do, and gives up after half a minute.
bool Eventually(const std::function<bool()>& condition);

}  // namespace gradkv

#endif  // GRADKV_TESTS_END_TO_END_CHECKS_H_
