#ifndef GRADKV_TESTS_END_TO_END_SCRIPT_H_
#define GRADKV_TESTS_END_TO_END_SCRIPT_H_

// Random calls for a job, with the results that a plain loop gives.

#include <cstdint>
#include <string>
#include <vector>

#include "tensor/spec.h"
#include "tests/end_to_end/values.h"

namespace gradkv {

struct Operation {
  enum Kind {
    kInit,
    kPushThenPull,
    kPushPull,
    kPull,
    kDelete,
    kAllReduce,
    kBarrier,
    kBroadcast,
    kGather
  };

  struct Input {
    TensorSpec spec;
    Numbers numbers;
    double weight = 1;
  };

  Kind kind = kBarrier;
  std::string name;
  UpdateRule rule;
  int root = 0;
  std::vector<Input> inputs;  // By rank.

  Numbers expected;  // Of a call that returns one tensor.
  double tolerance = 0;
};

// Operations on distinct names, which every worker may start in an order of its own.
using ScriptStep = std::vector<Operation>;

std::vector<ScriptStep> RandomScript(uint32_t seed, int world_size, int steps);

}  // namespace gradkv

#endif  // GRADKV_TESTS_END_TO_END_SCRIPT_H_
