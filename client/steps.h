#ifndef GRADKV_CLIENT_STEPS_H_
#define GRADKV_CLIENT_STEPS_H_

// What Client::Steps and Client::ShareState take and give. docs/elastic.md explains steps.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/results.h"

namespace gradkv {

struct StepsOptions {
  int64_t size = 0;          // Samples in an epoch.
  int64_t global_batch = 0;  // Samples in one step, over all workers.
  uint64_t seed = 0;
  std::optional<int64_t> epochs;  // The first epoch that is not dealt. By default there is no end.
  int64_t first_epoch = 0;        // A position before this epoch moves up to it.
  bool shuffle = true;
  std::optional<int64_t> max_batch;       // The most samples in one of this worker's micro-batches.
  int ahead = 0;                          // How many of the following steps to show, up to 16.
  std::optional<absl::Duration> timeout;  // For a job that has too few workers.
};

// This worker's part of one step.
class Step {
 public:
  using Groups = std::map<std::string, GroupUpdate>;

  // For StepStream. `commit` gives nothing if the step has failed.
  explicit Step(std::function<absl::StatusOr<std::optional<Groups>>()> commit)
      : commit_(std::move(commit)) {}

  // Ends this worker's part, once its calls in the step are answered. False means that the step
  // comes again, or that this worker had to reconnect and its next step is `fresh`.
  absl::StatusOr<bool> Commit();

  int64_t number = 0;  // How many steps of this name have been committed.
  int rank = 0;
  int world_size = 0;
  bool is_leader = false;
  bool fresh = false;  // This worker took no part in the job's previous step.

  std::vector<int64_t> indices;
  std::vector<std::vector<int64_t>> micro_batches;  // `indices`, cut up: none, one or several.
  std::vector<std::vector<int64_t>> ahead;  // The next steps' indices, if nobody comes or goes.

  int64_t global_size = 0;    // Indices over all workers.
  int64_t epoch = 0;          // That the step lies in.
  double epoch_detail = 0;    // Epochs done after it, with their fraction.
  bool is_new_epoch = false;  // It finishes an epoch.

  Groups groups;  // After Commit, by name: each Group with a key that was pushed.

 private:
  std::function<absl::StatusOr<std::optional<Groups>>()> commit_;
};

// For one thread at a time. Dropping it with a step open fails that step, for all workers.
class StepStream {
 public:
  virtual ~StepStream() = default;

  // Nothing after the last. The previous step must have had its Commit.
  virtual absl::StatusOr<std::optional<Step>> Next() = 0;
};

// Between the workers' own state and bytes. They run inside StepStream::Next, on its thread.
using DumpState = std::function<absl::StatusOr<std::string>()>;
using RestoreState = std::function<absl::Status(std::string_view)>;

}  // namespace gradkv

#endif  // GRADKV_CLIENT_STEPS_H_
