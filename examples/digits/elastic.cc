// Training that goes on when hosts come and go. Every worker runs this program, whenever it starts:
//
//   gradkv launch --elastic --hosts 3 --workers 2 -- elastic digits.txt

#include <cstdint>
#include <cstdio>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "client/client.h"
#include "examples/digits/check.h"
#include "examples/digits/digits.h"
#include "examples/digits/network.h"
#include "examples/digits/recipe.h"
#include "tensor/status_macros.h"

namespace digits {
namespace {

constexpr int kMinWorkers = 4;
constexpr absl::Duration kPause = absl::Milliseconds(30);  // In each step, for whoever watches.

struct Outcome {
  Weights weights = InitialWeights();
  std::vector<float> counts;  // How often each sample of each epoch was trained on.
  bool is_leader = false;
};

// Tells of a step that is not simply the next one with the same workers.
void Announce(const gradkv::Step& step, const std::optional<gradkv::Step>& previous) {
  const bool again = previous && previous->number == step.number;
  if (!again && previous && previous->world_size == step.world_size) return;
  absl::PrintF("step %d %s dealt to %d workers\n", step.number,
               again ? "has failed; the same samples are" : "is", step.world_size);
  std::fflush(stdout);
}

// The counts are a key like the weights, so a step changes both or neither.
absl::Status PushStep(gradkv::Client& kv, const gradkv::Step& step, const Weights& weights,
                      const Dataset& dataset) {
  std::vector<float> marks(kEpochs * dataset.train.size());
  for (const std::vector<int64_t>& indices : step.micro_batches) {
    const Weights gradient = Gradient(weights, dataset.train, indices);
    GRADKV_RETURN_IF_ERROR(kv.Push({"hidden", "output"}, {gradient.hidden, gradient.output},
                                   {.weight = static_cast<double>(indices.size())})
                               .Wait());
    // SGD subtracts what is pushed.
    for (const int64_t index : indices) marks[step.epoch * dataset.train.size() + index] -= 1;
  }
  return kv.Push("counts", marks).Wait();
}

absl::StatusOr<Outcome> Train(const gradkv::ConnectOptions& options, const Dataset& dataset,
                              bool watched) {
  GRADKV_ASSIGN_OR_RETURN(const auto kv, gradkv::Client::Connect(options));
  Outcome outcome{.counts = std::vector<float>(kEpochs * dataset.train.size())};
  Weights& weights = outcome.weights;

  // For a worker that comes late, these only check that it means the same keys.
  const std::vector<gradkv::Key> keys = {"hidden", "output"};
  GRADKV_RETURN_IF_ERROR(
      kv->Init(keys, {weights.hidden, weights.output},
               {.reduce = gradkv::Reduce::kMean, .optimizer = gradkv::Sgd{.lr = kLearningRate}}));
  GRADKV_RETURN_IF_ERROR(kv->Init("counts", outcome.counts, {.optimizer = gradkv::Sgd{.lr = 1}}));
  const auto pull = [&] { return kv->Pull(keys, {weights.hidden, weights.output}).Wait(); };

  GRADKV_ASSIGN_OR_RETURN(const auto steps, kv->Steps("train", {.size = std::ssize(dataset.train),
                                                                .global_batch = kGlobalBatch,
                                                                .epochs = kEpochs}));
  for (std::optional<gradkv::Step> previous;;) {
    GRADKV_ASSIGN_OR_RETURN(auto step, steps->Next());
    if (!step) break;
    const bool reports = watched && step->is_leader;
    if (reports) Announce(*step, previous);
    GRADKV_RETURN_IF_ERROR(pull());
    if (watched) absl::SleepFor(kPause);
    GRADKV_RETURN_IF_ERROR(PushStep(*kv, *step, weights, dataset));

    // If a host is lost on the way, this is false, and the step comes again.
    GRADKV_ASSIGN_OR_RETURN(const bool committed, step->Commit());
    if (committed && step->is_new_epoch && reports) {
      GRADKV_RETURN_IF_ERROR(pull());
      PrintProgress(step->epoch, weights, dataset);
    }
    previous = step;
  }
  outcome.is_leader = kv->is_leader();
  GRADKV_RETURN_IF_ERROR(pull());
  GRADKV_RETURN_IF_ERROR(kv->Pull("counts", outcome.counts).Wait());
  GRADKV_RETURN_IF_ERROR(kv->Close());
  return outcome;
}

absl::Status Run(const std::string& path) {
  GRADKV_ASSIGN_OR_RETURN(const Dataset dataset, ReadDataset(path));
  GRADKV_ASSIGN_OR_RETURN(
      const Outcome outcome,
      Train({.elastic = true, .min_workers = kMinWorkers}, dataset, /*watched=*/true));
  if (!outcome.is_leader) return absl::OkStatus();

  GRADKV_RETURN_IF_ERROR(CheckCounts(outcome.counts));
  GRADKV_ASSIGN_OR_RETURN(const Outcome alone, Train({.job = "undisturbed", .elastic = true},
                                                     dataset, /*watched=*/false));
  return CheckResult(outcome.weights, dataset, alone.weights, "an undisturbed run");
}

}  // namespace
}  // namespace digits

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 2 ? digits::Run(argv[1]) : absl::InvalidArgumentError("usage: elastic DIGITS_FILE");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
