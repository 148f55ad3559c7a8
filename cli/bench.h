#ifndef GRADKV_CLI_BENCH_H_
#define GRADKV_CLI_BENCH_H_

#include <cstddef>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "cli/daemon_calls.h"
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

  // What the command line asks for. With neither, a rank in the environment makes it a worker.
  bool as_trial = false;
  bool as_worker = false;

  std::optional<int> hosts;  // Of a trial.
  std::optional<std::string> workers;

  Endpoint endpoint;  // Of a worker.
  std::string job;
};

// Runs the sweep as one worker of a job, or launches a trial cluster of such workers. Returns the
// exit code.
absl::StatusOr<int> Bench(const BenchOptions& options);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_BENCH_H_
