// Reports the held-out accuracy, in percent, of the digits example's training with each codec.

#include <array>
#include <vector>

#include "examples/digits/digits.h"
#include "examples/digits/network.h"
#include "tests/bench/worker.h"

namespace gradkv::bench {
namespace {

constexpr int kSeeds = 5;
constexpr std::array kCompressions = {Compression{Codec::kNone},
                                      Compression{Codec::kFloat16},
                                      Compression{Codec::kBFloat16},
                                      Compression{Codec::kInt8},
                                      Compression{.codec = Codec::kTwoBit, .threshold = 0.02},
                                      Compression{Codec::kOneBit},
                                      Compression{.codec = Codec::kTopK, .ratio = 0.01}};

digits::Weights Train(Client& kv, const std::vector<digits::Sample>& samples,
                      const Compression& compression, uint64_t seed) {
  digits::Weights weights = digits::InitialWeights();
  const std::vector<Key> keys = {"hidden", "output"};
  const InitOptions rule = {
      .reduce = Reduce::kMean, .optimizer = Sgd{.lr = 0.5}, .compression = compression};
  CHECK_OK(kv.Init(keys, {weights.hidden, weights.output}, rule));
  const auto batches = Checked(kv.Batches(
      "train", {.size = std::ssize(samples), .global_batch = 64, .seed = seed, .epochs = 20}));
  while (const auto batch = Checked(batches->Next())) {
    const digits::Weights gradient = digits::Gradient(weights, samples, batch->indices);
    const PushOptions options = {.weight = static_cast<double>(batch->indices.size())};
    const std::vector<TensorView> outs = {weights.hidden, weights.output};
    CHECK_OK(kv.PushPull(keys, {gradient.hidden, gradient.output}, outs, options).Wait());
  }
  CHECK_OK(kv.Delete(keys).Wait());
  return weights;
}

}  // namespace

void MeasureAccuracy(Client& kv, const std::string& digits_file) {
  const digits::Dataset dataset = Checked(digits::ReadDataset(digits_file));
  for (int seed = 0; seed < kSeeds; ++seed) {
    std::vector<float> uncompressed;
    for (const Compression& compression : kCompressions) {
      const digits::Weights weights = Train(kv, dataset.train, compression, seed);
      CheckSameOnAllRanks(kv, weights.hidden);
      CheckSameOnAllRanks(kv, weights.output);
      CHECK(weights.hidden != uncompressed) << compression.ToString() << " changed nothing";
      if (!compression.active()) uncompressed = weights.hidden;
      Report(compression.ToString(), 100 * digits::Accuracy(weights, dataset.held_out));
    }
  }
}

}  // namespace gradkv::bench
