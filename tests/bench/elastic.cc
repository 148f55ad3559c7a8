// Trains with sleep in place of computation. After each step, prints its number, when it was dealt,
// when it was over, and the world size. The times are on the clock of Python's time.monotonic().

#include <algorithm>
#include <iostream>
#include <thread>

#include "absl/strings/str_format.h"
#include "tests/bench/worker.h"

namespace gradkv::bench {
namespace {

constexpr int64_t kWeights = 1 << 20;
constexpr int64_t kGlobalBatch = 120;  // It divides evenly among three workers and among four.

using Seconds = std::chrono::duration<double>;

Seconds Monotonic() { return std::chrono::steady_clock::now().time_since_epoch(); }

// Each sample's gradient is 1 for its own weight, and for all that belong to no sample.
class SleepingModel {
 public:
  SleepingModel(Client& kv, int64_t steps, double step_work)
      : kv_(kv),
        samples_(steps * kGlobalBatch),
        per_sample_(step_work / kGlobalBatch),
        weights_(Checked(kv.Empty({kWeights}))),
        gradient_(Checked(kv.Empty({kWeights}))) {
    std::ranges::fill(weights_.values<float>(), 0);
    CHECK_OK(kv.Init("weights", weights_, {.optimizer = Sgd{.lr = 1}}));
  }

  int64_t samples() const { return samples_; }

  void Train(std::span<const int64_t> indices) {
    CHECK_OK(kv_.Pull("weights", weights_).Wait());
    const auto done = std::chrono::steady_clock::now() + per_sample_ * indices.size();
    const std::span<float> gradient = gradient_.values<float>();
    std::ranges::fill(gradient.first(samples_), 0);
    std::ranges::fill(gradient.subspan(samples_), static_cast<float>(indices.size()));
    for (const int64_t sample : indices) gradient[sample] += 1;
    std::this_thread::sleep_until(done);
    CHECK_OK(kv_.Push("weights", gradient_).Wait());
  }

  void CheckEachSampleCountedOnce() {
    CHECK_OK(kv_.Pull("weights", weights_).Wait());
    const std::span<const float> weights = weights_.values<float>();
    for (const float weight : weights.first(samples_)) CHECK_EQ(weight, -1);
    for (const float weight : weights.subspan(samples_)) CHECK_EQ(weight, -samples_);
  }

 private:
  Client& kv_;
  int64_t samples_;
  Seconds per_sample_;
  Tensor weights_;
  Tensor gradient_;
};

void PrintStep(int64_t number, Seconds dealt, int world_size) {
  std::cout << absl::StrFormat("%d %.6f %.6f %d\n", number, dealt.count(), Monotonic().count(),
                               world_size)
            << std::flush;
}

void TrainFixed(Client& kv, SleepingModel& model) {
  const auto batches =
      Checked(kv.Batches("train", {.size = model.samples(), .global_batch = kGlobalBatch}));
  while (const std::optional<Batch> batch = Checked(batches->Next())) {
    const Seconds dealt = Monotonic();
    model.Train(batch->indices);
    PrintStep(batch->step, dealt, kv.world_size());
  }
}

void TrainElastic(Client& kv, SleepingModel& model) {
  const auto steps = Checked(
      kv.Steps("train", {.size = model.samples(), .global_batch = kGlobalBatch, .epochs = 1}));
  while (std::optional<Step> step = Checked(steps->Next())) {
    const Seconds dealt = Monotonic();
    model.Train(step->indices);
    if (Checked(step->Commit())) PrintStep(step->number, dealt, step->world_size);
  }
}

}  // namespace

void TimeSteps(Client& kv, int64_t steps, double step_work) {
  SleepingModel model(kv, steps, step_work);
  (kv.elastic() ? TrainElastic : TrainFixed)(kv, model);
  model.CheckEachSampleCountedOnce();
}

}  // namespace gradkv::bench
