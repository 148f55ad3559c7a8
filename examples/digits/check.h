#ifndef GRADKV_EXAMPLES_DIGITS_CHECK_H_
#define GRADKV_EXAMPLES_DIGITS_CHECK_H_

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "examples/digits/digits.h"
#include "examples/digits/network.h"

namespace digits {

void PrintProgress(int64_t epoch, const Weights& weights, const Dataset& dataset);

// Plain SGD, in this one process.
Weights TrainAlone(const Dataset& dataset, const std::vector<std::vector<int64_t>>& global_batches);

// Prints the held-out accuracy, and how far the weights are from those of the `other` run. Fails if
// the first is under 95% or the second is more than rounding explains.
absl::Status CheckResult(const Weights& weights, const Dataset& dataset, const Weights& other,
                         std::string_view other_name);

// `counts` says how often each sample of each epoch was trained on. Prints how many were lost or
// repeated, and fails if any was.
absl::Status CheckCounts(std::span<const float> counts);

}  // namespace digits

#endif  // GRADKV_EXAMPLES_DIGITS_CHECK_H_
