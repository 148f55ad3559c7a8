#include "examples/digits/check.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "absl/strings/str_format.h"
#include "examples/digits/recipe.h"

namespace digits {
namespace {

constexpr double kLeastAccuracy = 0.95;
constexpr float kRounding = 1e-4F;

void Descend(std::vector<float>& layer, const std::vector<float>& gradient) {
  for (size_t i = 0; i < layer.size(); ++i) layer[i] -= kLearningRate * gradient[i];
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

void PrintProgress(int64_t epoch, const Weights& weights, const Dataset& dataset) {
  absl::PrintF("epoch %2d/%d  training loss %.4f  held-out accuracy %.1f%%\n", epoch + 1, kEpochs,
               Loss(weights, dataset.train), 100 * Accuracy(weights, dataset.held_out));
  std::fflush(stdout);
}

Weights TrainAlone(const Dataset& dataset,
                   const std::vector<std::vector<int64_t>>& global_batches) {
  Weights weights = InitialWeights();
  for (const std::vector<int64_t>& indices : global_batches) {
    const Weights gradient = Gradient(weights, dataset.train, indices);
    Descend(weights.hidden, gradient.hidden);
    Descend(weights.output, gradient.output);
  }
  return weights;
}

absl::Status CheckResult(const Weights& weights, const Dataset& dataset, const Weights& other,
                         std::string_view other_name) {
  const double accuracy = Accuracy(weights, dataset.held_out);
  const float difference = LargestDifference(weights, other);
  absl::PrintF("accuracy on %d held-out samples: %.1f%%\n", dataset.held_out.size(),
               100 * accuracy);
  absl::PrintF("largest weight difference from %s: %.1e\n", other_name, difference);
  if (accuracy < kLeastAccuracy) return absl::InternalError("the accuracy is under 95%");
  if (difference <= kRounding) return absl::OkStatus();
  return absl::InternalError("the weights differ by more than rounding explains");
}

absl::Status CheckCounts(std::span<const float> counts) {
  const auto lost = std::ranges::count(counts, 0.0F);
  const auto once = std::ranges::count(counts, 1.0F);
  absl::PrintF("audit of %d epochs: %d samples counted once, %d lost, %d repeated\n", kEpochs, once,
               lost, std::ssize(counts) - once - lost);
  if (once == std::ssize(counts)) return absl::OkStatus();
  return absl::InternalError("not every sample counted once per epoch");
}

}  // namespace digits
