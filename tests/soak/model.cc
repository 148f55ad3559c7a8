#include "tests/soak/model.h"

#include <span>
#include <vector>

#include "tests/soak/report.h"

namespace gradkv::soak {
namespace {

constexpr int64_t kInputs = 16;
constexpr int64_t kOutputs = 8;
constexpr int64_t kCategories = 40;  // Each has a row of biases in the embedding.

// A sample's inputs and then its labels, scattered over [-1, 1).
double Datum(int64_t sample, int64_t column) {
  auto bits = static_cast<uint64_t>(sample * (kInputs + kOutputs) + column + 1);
  for (int round = 0; round < 3; ++round) bits = (bits ^ bits >> 31) * 0x9E3779B97F4A7C15;
  return static_cast<double>(bits >> 11) / 0x1p52 - 1;
}

// Of the mean squared error over some samples.
struct Gradient {
  std::vector<double> weights = std::vector<double>(kInputs * kOutputs);
  std::vector<int64_t> categories;
  std::vector<double> biases;
};

Gradient GradientOver(std::span<const int64_t> samples, std::span<const double> weights,
                      std::span<const double> embedding) {
  Gradient gradient;
  for (const int64_t sample : samples) {
    const int64_t category = sample % kCategories;
    gradient.categories.push_back(category);
    for (int64_t out = 0; out < kOutputs; ++out) {
      double error = embedding[category * kOutputs + out] - Datum(sample, kInputs + out);
      for (int64_t in = 0; in < kInputs; ++in) {
        error += weights[out * kInputs + in] * Datum(sample, in);
      }
      error /= static_cast<double>(samples.size());
      gradient.biases.push_back(error);
      for (int64_t in = 0; in < kInputs; ++in) {
        gradient.weights[out * kInputs + in] += error * Datum(sample, in);
      }
    }
  }
  return gradient;
}

}  // namespace

Regression::Regression(Client& kv) : kv_(kv) {
  const std::vector<double> zeros(kInputs * kOutputs);
  const Adam adam{.lr = 0.01};
  const Group clipped{.name = "model", .max_norm = 1.2};
  CHECK_OK(
      kv.Init("weights", zeros, {.reduce = Reduce::kMean, .optimizer = adam, .group = clipped}));
  CHECK_OK(kv.Init("trail", zeros, {.reduce = Reduce::kMean, .optimizer = kTally}));
  CHECK_OK(kv.InitTable("embedding", kOutputs,
                        {.dtype = DType::kFloat64, .reduce = Reduce::kMean, .optimizer = adam}));
}

void Regression::Train(const Step& step) {
  const Tensor weights = Checked(kv_.Pull("weights").Wait());
  const Tensor embedding = FirstRows(kv_, "embedding", kCategories);
  for (const std::vector<int64_t>& samples : step.micro_batches) {
    const Gradient gradient =
        GradientOver(samples, weights.values<double>(), embedding.values<double>());
    const PushOptions share{.weight = static_cast<double>(samples.size())};
    const ConstTensorView rows(gradient.biases.data(), {std::ssize(samples), kOutputs});
    CHECK_OK(kv_.Push("weights", gradient.weights, share).Wait());
    CHECK_OK(kv_.PushRows("embedding", gradient.categories, rows, share).Wait());
  }
  CHECK_OK(kv_.Push("trail", weights).Wait());
}

void Regression::ReportState() {
  ReportKey(kv_, "weights");
  ReportKey(kv_, "trail");
  ReportValues("embedding", FirstRows(kv_, "embedding", kCategories).values<double>());
}

}  // namespace gradkv::soak
