#include "examples/digits/network.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace digits {
namespace {

std::vector<float> ApplyLayer(std::span<const float> layer, std::span<const float> inputs) {
  const size_t width = inputs.size() + 1;
  std::vector<float> outputs(layer.size() / width);
  for (size_t unit = 0; unit < outputs.size(); ++unit) {
    const std::span<const float> row = layer.subspan(unit * width, width);
    outputs[unit] = std::inner_product(inputs.begin(), inputs.end(), row.begin(), row.back());
  }
  return outputs;
}

// `errors` is the loss's gradient by the layer's outputs.
void AddLayerGradient(std::span<const float> errors, std::span<const float> inputs,
                      std::span<float> gradient) {
  const size_t width = inputs.size() + 1;
  for (size_t unit = 0; unit < errors.size(); ++unit) {
    const std::span<float> row = gradient.subspan(unit * width, width);
    for (size_t i = 0; i < inputs.size(); ++i) row[i] += errors[unit] * inputs[i];
    row.back() += errors[unit];
  }
}

struct Activations {
  std::vector<float> hidden;
  std::vector<float> probabilities;
};

Activations Forward(const Weights& weights, const Sample& sample) {
  std::vector<float> hidden = ApplyLayer(weights.hidden, sample.pixels);
  for (float& value : hidden) value = std::tanh(value);
  std::vector<float> scores = ApplyLayer(weights.output, hidden);
  const float highest = std::ranges::max(scores);
  for (float& score : scores) score = std::exp(score - highest);
  const float total = std::accumulate(scores.begin(), scores.end(), 0.0F);
  for (float& score : scores) score /= total;
  return {.hidden = hidden, .probabilities = scores};
}

}  // namespace

Weights InitialWeights() {
  std::mt19937 random(0);
  std::uniform_real_distribution<float> small(-0.2F, 0.2F);
  Weights weights;
  for (float& weight : weights.hidden) weight = small(random);
  for (float& weight : weights.output) weight = small(random);
  return weights;
}

Weights Gradient(const Weights& weights, std::span<const Sample> samples,
                 std::span<const int64_t> indices) {
  Weights gradient;
  for (const int64_t index : indices) {
    const Sample& sample = samples[index];
    auto [hidden, output_errors] = Forward(weights, sample);
    output_errors[sample.label] -= 1;
    for (float& error : output_errors) error /= static_cast<float>(indices.size());

    std::vector<float> hidden_errors(kHidden);
    for (int unit = 0; unit < kHidden; ++unit) {
      for (int digit = 0; digit < kClasses; ++digit) {
        hidden_errors[unit] += output_errors[digit] * weights.output[digit * (kHidden + 1) + unit];
      }
      hidden_errors[unit] *= 1 - hidden[unit] * hidden[unit];
    }
    AddLayerGradient(output_errors, hidden, gradient.output);
    AddLayerGradient(hidden_errors, sample.pixels, gradient.hidden);
  }
  return gradient;
}

double Loss(const Weights& weights, std::span<const Sample> samples) {
  double total = 0;
  for (const Sample& sample : samples) {
    total -= std::log(Forward(weights, sample).probabilities[sample.label]);
  }
  return total / static_cast<double>(samples.size());
}

double Accuracy(const Weights& weights, std::span<const Sample> samples) {
  const auto correct = std::ranges::count_if(samples, [&weights](const Sample& sample) {
    const std::vector<float> probabilities = Forward(weights, sample).probabilities;
    return std::ranges::max_element(probabilities) - probabilities.begin() == sample.label;
  });
  return static_cast<double>(correct) / static_cast<double>(samples.size());
}

}  // namespace digits
