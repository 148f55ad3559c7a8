#ifndef GRADKV_TESTS_BENCH_WORKER_H_
#define GRADKV_TESTS_BENCH_WORKER_H_

// What each rank of a benchmark's job does. A wrong result ends the process.

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "client/client.h"

namespace gradkv::bench {

void TimeCompression(Client& kv, int64_t bytes);
void MeasureAccuracy(Client& kv, const std::string& digits_file);
void TimeKeys(Client& kv, int64_t count, int64_t elements);
void TimePriority(Client& kv);
void TimeTable(Client& kv, Mode mode, int64_t rows, int64_t width);

// `step_work` is the seconds that one worker would take for a whole global batch.
void TimeSteps(Client& kv, int64_t steps, double step_work);

// Every rank reports the same labels in the same order.
void Report(std::string_view label, double figure);

void CheckSameOnAllRanks(Client& kv, std::span<const float> values);

template <typename T>
T Checked(absl::StatusOr<T> result) {
  CHECK_OK(result);
  return *std::move(result);
}

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// Of a call that all ranks begin together. No rank goes on to take the CPU until all are done.
double TimeTogether(Client& kv, const auto& call) {
  CHECK_OK(kv.Barrier().Wait());
  const Stopwatch watch;
  CHECK_OK(call().Wait());
  const double seconds = watch.seconds();
  CHECK_OK(kv.Barrier().Wait());
  return seconds;
}

}  // namespace gradkv::bench

#endif  // GRADKV_TESTS_BENCH_WORKER_H_
