#ifndef GRADKV_CLI_BENCH_H_
#define GRADKV_CLI_BENCH_H_

#include <cstddef>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "tensor/dtype.h"

namespace gradkv::cli {

// The flags of the same names.
struct BenchOptions {
  std::optional<size_t> min_size;  // By default 1 KiB, or `max_size` if that is less.
  std::optional<size_t> max_size;  // By default 64 MiB, or `min_size` if that is more.
  int factor = 4;
  int iterations = 20;
  int warmup = 3;
  DType dtype = DType::kFloat32;
  std::string buffers = "shared";  // Or "ordinary".
  bool json = false;

  std::optional<int> hosts;
  std::optional<std::string> workers;
};

// Runs the sweep as one worker of a job; or, with no rank in the environment, launches a trial
// cluster of such workers. Returns the exit code.
absl::StatusOr<int> Bench(const BenchOptions& options);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_BENCH_H_
