#include "examples/digits/check.h"

#include <cmath>

#include "absl/strings/str_format.h"

namespace digits {
namespace {

constexpr double kLeastAccuracy = 0.95;
constexpr float kRounding = 1e-4F;

void Descend(std::vector<float>& layer, const std::vector<float>& gradient, float learning_rate) {
  for (size_t i = 0; i < layer.size(); ++i) layer[i] -= learning_rate * gradient[i];
}

// A NaN in either gives NaN.
float LargestDifference(const Weights& a, const Weights& b) {
  float largest = 0;
  for (const auto layer : {&Weights::hidden, &Weights::output}) {
    for (size_t i = 0; i < (a.*layer).size(); ++i) {
      const float difference = std::abs((a.*layer)[i] - (b.*layer)[i]);
      if (difference > largest || std::isnan(difference)) largest = difference;
    }
  }
  return largest;
}

}  // namespace

absl::Status CheckResult(const Weights& weights, const Dataset& dataset,
                         const std::vector<std::vector<int64_t>>& global_batches,
                         float learning_rate) {
  Weights alone = InitialWeights();
  for (const std::vector<int64_t>& indices : global_batches) {
    const Weights gradient = Gradient(alone, dataset.train, indices);
    Descend(alone.hidden, gradient.hidden, learning_rate);
    Descend(alone.output, gradient.output, learning_rate);
  }
  const double accuracy = Accuracy(weights, dataset.held_out);
  const float difference = LargestDifference(weights, alone);
  absl::PrintF("accuracy on %d held-out samples: %.1f%%\n", dataset.held_out.size(),
               100 * accuracy);
  absl::PrintF("largest weight difference from a single process on the same batches: %.1e\n",
               difference);
  if (accuracy < kLeastAccuracy) return absl::InternalError("the accuracy is under 95%");
  if (difference <= kRounding) return absl::OkStatus();
  return absl::InternalError("the weights differ by more than rounding explains");
}

}  // namespace digits
