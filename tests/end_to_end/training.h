#ifndef GRADKV_TESTS_END_TO_END_TRAINING_H_
#define GRADKV_TESTS_END_TO_END_TRAINING_H_

// A small training run whose keys show which samples each step had. Errors are thrown.

#include <cstdint>
#include <functional>
#include <vector>

#include "client/client.h"

namespace gradkv {

inline constexpr StepsOptions kTraining = {.size = 50, .global_batch = 8, .seed = 3, .epochs = 2};
inline constexpr int kTrainingSteps = 14;

struct Trained {
  std::vector<double> weights;

  // For each epoch and sample.
  std::vector<int32_t> counts;
  std::vector<int32_t> steps;  // The sum of the numbers of the steps that had it.

  // This worker's steps, by number.
  std::vector<int64_t> committed;
  std::vector<int64_t> failed;

  int64_t samples = 0;  // Over all workers. Each keeps it for itself, as its shared state.
};

struct Regimen {
  int company = 0;  // Muster so many first.
  bool shares_state = false;
  StepsOptions options = kTraining;
  std::function<void(const Step&)> before_commit = [](const Step&) {};
  std::function<void(Client&, const Step&)> after_commit = [](Client&, const Step&) {};
};

// Takes empty steps until one with so many workers commits, which all of them see alike.
void Muster(Client& kv, int workers);

Trained Train(Client& kv, const Regimen& regimen = {});

// The same as a plain loop, for the only worker of a fixed job.
Trained TrainAlone(Client& kv);

}  // namespace gradkv

#endif  // GRADKV_TESTS_END_TO_END_TRAINING_H_
