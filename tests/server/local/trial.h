#ifndef GRADKV_TESTS_SERVER_LOCAL_TRIAL_H_
#define GRADKV_TESTS_SERVER_LOCAL_TRIAL_H_

#include <cstddef>
#include <future>
#include <random>
#include <vector>

#include "absl/status/status.h"
#include "server/local/local_pass.h"
#include "server/local/local_reducer.h"
#include "tests/tensor/reference.h"

namespace gradkv {

std::future<absl::Status> Launch(LocalReducer& reducer, LocalPass pass);

// A random pass with its memory, and what a plain loop says that it should give. Some workers have
// no input and hold NaNs, some have no output, and some are written in place.
class Trial {
 public:
  // With `everyone`, it is an all-reduce, a reduce or a broadcast of all the workers.
  Trial(int workers, size_t max_bytes, unsigned seed, bool everyone = false);

  const LocalPass& pass() const { return pass_; }

  // Once the pass is done. Returns the bits that every output got, if there is any.
  reference::Bytes Check() const;

 private:
  void AddWorker(int worker, bool has_input, bool has_output);
  std::byte* Allocate();
  void CheckValue(const std::byte* data) const;

  std::mt19937 random_;
  LocalPass pass_;
  std::vector<reference::Bytes> memory_;
  std::vector<reference::Bytes> before_;  // Copies of `memory_`.
  std::vector<double> sums_;
  double weight_ = 0;
};

// Runs many trials at once, twice, and expects the same right answers.
void CheckRandomPasses(LocalReducer& reducer, int workers, size_t max_bytes, int passes,
                       unsigned seed);

}  // namespace gradkv

#endif  // GRADKV_TESTS_SERVER_LOCAL_TRIAL_H_
