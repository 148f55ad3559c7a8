#ifndef GRADKV_EXAMPLES_DIGITS_NETWORK_H_
#define GRADKV_EXAMPLES_DIGITS_NETWORK_H_

// A network with one hidden layer: pixels -> tanh -> softmax. Nothing here knows of gradkv.

#include <cstdint>
#include <span>
#include <vector>

#include "examples/digits/digits.h"

namespace digits {

inline constexpr int kHidden = 64;

// Each layer has one row per unit: a weight for each input, then the bias. A gradient has the
// same form.
struct Weights {
  std::vector<float> hidden = std::vector<float>(kHidden * (kPixels + 1));
  std::vector<float> output = std::vector<float>(kClasses * (kHidden + 1));
};

Weights InitialWeights();  // The same on every call.

// Of the mean cross-entropy over the samples with these indices.
Weights Gradient(const Weights& weights, std::span<const Sample> samples,
                 std::span<const int64_t> indices);

double Loss(const Weights& weights, std::span<const Sample> samples);
double Accuracy(const Weights& weights, std::span<const Sample> samples);

}  // namespace digits

#endif  // GRADKV_EXAMPLES_DIGITS_NETWORK_H_
