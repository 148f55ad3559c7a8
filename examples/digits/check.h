#ifndef GRADKV_EXAMPLES_DIGITS_CHECK_H_
#define GRADKV_EXAMPLES_DIGITS_CHECK_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "examples/digits/digits.h"
#include "examples/digits/network.h"

namespace digits {

// Prints the held-out accuracy, and how far the weights are from those of plain SGD in this one
// process on the same global batches. Fails if the first is under 95% or the second is more than
// rounding explains.
absl::Status CheckResult(const Weights& weights, const Dataset& dataset,
                         const std::vector<std::vector<int64_t>>& global_batches,
                         float learning_rate);

}  // namespace digits

#endif  // GRADKV_EXAMPLES_DIGITS_CHECK_H_
