#include "tests/end_to_end/training.h"

#include <array>
#include <cmath>
#include <stdexcept>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"

namespace gradkv {
namespace {

constexpr size_t kWeights = 2000;  // Enough for shared memory.
constexpr size_t kTallies = kTraining.size * *kTraining.epochs;

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

Trained InitKeys(Client& kv) {
  Trained trained{std::vector<double>(kWeights), std::vector<int32_t>(kTallies),
                  std::vector<int32_t>(kTallies)};
  Require(kv.Init("w", trained.weights, {.reduce = Reduce::kMean, .optimizer = Adam{.lr = 0.1}}));
  Require(kv.Init("tallies", std::vector<float>(2 * kTallies), {.optimizer = Sgd{1}}));
  return trained;
}

void PushBatch(Client& kv, const std::vector<double>& weights, const std::vector<int64_t>& indices,
               int64_t epoch, int64_t step) {
  const auto count = static_cast<double>(indices.size());
  std::vector<double> gradient(kWeights);
  std::vector<float> tallies(2 * kTallies);
  for (const int64_t index : indices) {
    for (size_t i = 0; i < kWeights; ++i) {
      gradient[i] += (weights[i] - 2 - std::sin(index * (i + 1.0))) / count;
    }
    tallies[epoch * kTraining.size + index] -= 1;
    tallies[kTallies + epoch * kTraining.size + index] -= step;
  }
  Require(kv.Push({"w", "tallies"}, {gradient, tallies}, {.weight = count}).Wait());
}

void PullResults(Client& kv, Trained& trained) {
  std::vector<float> tallies(2 * kTallies);
  Require(kv.Pull({"w", "tallies"}, {trained.weights, tallies}).Wait());
  trained.counts.assign(tallies.begin(), tallies.begin() + kTallies);
  trained.steps.assign(tallies.begin() + kTallies, tallies.end());
}

// The ballast takes the state beyond one message, and off a multiple of eight bytes.
void ShareSamples(Client& kv, int64_t& samples) {
  const std::string ballast(2'000'001, '\xff');
  Require(kv.ShareState([&samples, ballast] { return absl::StrCat(samples, ballast); },
                        [&samples, ballast](std::string_view state) {
                          return absl::ConsumeSuffix(&state, ballast) &&
                                         absl::SimpleAtoi(state, &samples)
                                     ? absl::OkStatus()
                                     : absl::DataLossError("not what was dumped");
                        }));
}

}  // namespace

void Muster(Client& kv, int workers) {
  const auto steps = kv.Steps("muster", {.size = 1, .global_batch = 1}).value();
  const absl::Time deadline = absl::Now() + absl::Minutes(1);
  while (absl::Now() < deadline) {
    Step step = steps->Next().value().value();
    if (step.Commit().value() && step.world_size == workers) return;
    absl::SleepFor(absl::Milliseconds(5));
  }
  throw std::runtime_error(absl::StrCat("the job never had ", workers, " workers"));
}

Trained Train(Client& kv, const Regimen& regimen) {
  Trained trained = InitKeys(kv);
  if (regimen.shares_state) ShareSamples(kv, trained.samples);
  if (regimen.company > 0) Muster(kv, regimen.company);
  const auto steps = kv.Steps("train", regimen.options).value();
  while (std::optional<Step> step = steps->Next().value()) {
    Require(kv.Pull("w", trained.weights).Wait());
    for (const std::vector<int64_t>& indices : step->micro_batches) {
      PushBatch(kv, trained.weights, indices, step->epoch, step->number);
    }
    regimen.before_commit(*step);
    std::array samples = {static_cast<int64_t>(step->indices.size())};
    Require(kv.AllReduce("samples", samples).Wait());
    if (!step->Commit().value()) {
      trained.failed.push_back(step->number);
      continue;
    }
    trained.committed.push_back(step->number);
    trained.samples += samples[0];
    regimen.after_commit(kv, *step);
  }
  PullResults(kv, trained);
  return trained;
}

Trained TrainAlone(Client& kv) {
  Trained trained = InitKeys(kv);
  const auto batches = kv.Batches("train", {.size = kTraining.size,
                                            .global_batch = kTraining.global_batch,
                                            .seed = kTraining.seed,
                                            .epochs = kTraining.epochs,
                                            .tail = Tail::kExact})
                           .value();
  while (const std::optional<Batch> batch = batches->Next().value()) {
    PushBatch(kv, trained.weights, batch->indices, batch->epoch, batch->step);
    PullResults(kv, trained);
  }
  return trained;
}

}  // namespace gradkv
