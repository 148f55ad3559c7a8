// Data-parallel training with gradkv. Every worker runs this program:
//
//   gradkv launch --hosts 2 --workers 4 -- train digits.txt

#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "client/client.h"
#include "examples/digits/check.h"
#include "examples/digits/digits.h"
#include "examples/digits/network.h"
#include "examples/digits/recipe.h"
#include "tensor/status_macros.h"

namespace digits {
namespace {

struct Trained {
  Weights weights = InitialWeights();
  std::vector<int64_t> history;  // Pairs of a step and a sample that this worker used in it.
  int64_t steps = 0;
};

absl::StatusOr<Trained> Train(gradkv::Client& kv, const Dataset& dataset) {
  Trained trained;
  Weights& weights = trained.weights;

  // The store holds the weights. It averages each round of pushes and takes a step of SGD.
  const std::vector<gradkv::Key> keys = {"hidden", "output"};
  GRADKV_RETURN_IF_ERROR(
      kv.Init(keys, {weights.hidden, weights.output},
              {.reduce = gradkv::Reduce::kMean, .optimizer = gradkv::Sgd{.lr = kLearningRate}}));
  GRADKV_RETURN_IF_ERROR(kv.Pull(keys, {weights.hidden, weights.output}).Wait());

  // It also shuffles the samples, and deals each global batch out to the workers.
  GRADKV_ASSIGN_OR_RETURN(const auto batches,
                          kv.Batches("train", {.size = std::ssize(dataset.train),
                                               .global_batch = kGlobalBatch,
                                               .seed = 0,
                                               .epochs = kEpochs}));
  trained.steps = batches->steps();
  while (true) {
    GRADKV_ASSIGN_OR_RETURN(const auto batch, batches->Next());
    if (!batch) return trained;

    // Weighted by its samples, each worker's mean adds up to the mean over the global batch.
    const Weights gradient = Gradient(weights, dataset.train, batch->indices);
    GRADKV_RETURN_IF_ERROR(kv.PushPull(keys, {gradient.hidden, gradient.output},
                                       {weights.hidden, weights.output},
                                       {.weight = static_cast<double>(batch->indices.size())})
                               .Wait());

    for (const int64_t index : batch->indices) {
      trained.history.insert(trained.history.end(), {batch->step, index});
    }
    if (batch->is_new_epoch && kv.rank() == 0) PrintProgress(batch->epoch, weights, dataset);
  }
}

// Rank 0 puts the global batches together again, to repeat the run without gradkv.
absl::Status Check(gradkv::Client& kv, const Dataset& dataset, const Trained& trained) {
  GRADKV_ASSIGN_OR_RETURN(const auto histories, kv.Gather(trained.history).Wait());
  if (kv.rank() != 0) return absl::OkStatus();
  std::vector<std::vector<int64_t>> global_batches(trained.steps);
  for (const gradkv::Tensor& history : histories) {
    const auto pairs = history.values<int64_t>();
    for (size_t i = 0; i < pairs.size(); i += 2) global_batches[pairs[i]].push_back(pairs[i + 1]);
  }
  return CheckResult(trained.weights, dataset, TrainAlone(dataset, global_batches),
                     "a single process on the same batches");
}

absl::Status Run(const std::string& path) {
  GRADKV_ASSIGN_OR_RETURN(const Dataset dataset, ReadDataset(path));

  // The daemon's address, the rank and the world size come from the environment.
  GRADKV_ASSIGN_OR_RETURN(const auto kv, gradkv::Client::Connect());
  if (kv->rank() == 0) {
    absl::PrintF("training on %d handwritten digits with %d workers\n", dataset.train.size(),
                 kv->world_size());
  }
  GRADKV_ASSIGN_OR_RETURN(const Trained trained, Train(*kv, dataset));
  GRADKV_RETURN_IF_ERROR(Check(*kv, dataset, trained));
  return kv->Close();
}

}  // namespace
}  // namespace digits

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 2 ? digits::Run(argv[1]) : absl::InvalidArgumentError("usage: train DIGITS_FILE");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
