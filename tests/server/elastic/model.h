#ifndef GRADKV_TESTS_SERVER_ELASTIC_MODEL_H_
#define GRADKV_TESTS_SERVER_ELASTIC_MODEL_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tests/server/calls.h"

namespace gradkv::sim {

struct Request {
  Call call;
  Values values;
};

// The program that all workers of a schedule run, and what a plain loop makes of it.
//
//   "weights", "bias"  a group that is clipped; the gradient depends on the weights
//   "coded"            compressed
//   "rows"             a synchronous table
//   "marks"            one element per epoch and sample, to which a worker adds the mark of its
//   part "hits"             asynchronous: push n adds 1 to element n "hit rows"         an
//   asynchronous table with Adam: push n has rows of its own
class Model {
 public:
  struct Options {
    int64_t size = 9;
    int64_t global_batch = 4;
    uint64_t seed = 0;
    bool adam = false;
    Codec codec = Codec::kNone;
    bool tables = false;
    bool asynchronous = false;
    bool has_state = false;
    bool evaluates = false;  // Between the last step of an epoch and the next.
    v1::Elastic elastic;
  };

  // One global batch.
  struct Window {
    int64_t epoch;
    Ids samples;
    double epoch_detail = 0;  // After it.
  };

  // "own" is the workers' state. "coded" is absent if its codec is too coarse to compare.
  using State = std::map<std::string, std::vector<double>>;

  static constexpr int64_t kEpochs = 2;
  static constexpr int kPushes = 32;  // Asynchronous ones, in a schedule.

  // Marks are from this to twice this, so no two add up to a third.
  static constexpr int kFirstMark = 1 << 14;

  explicit Model(Options options);

  const Options& options() const { return options_; }
  const std::vector<Window>& windows(bool evaluation) const { return windows_[evaluation]; }
  const State& after(size_t steps) const { return states_.at(steps); }

  std::vector<Request> Inits() const;
  Call NextStep(std::optional<int64_t> evaluation) const;    // Training, or that epoch's pass.
  std::optional<Optimizer> OptimizerAt(int64_t step) const;  // Of "weights", where it changes.
  std::vector<Request> Gradients(const Values& weights, std::span<const int64_t> samples) const;
  Request Marks(bool evaluation, int64_t epoch, std::span<const int64_t> samples, int mark) const;
  std::vector<Request> Hit(int number) const;

  size_t PlaceOfMark(bool evaluation, int64_t epoch, int64_t sample) const;
  static float Loss(std::span<const int64_t> samples);  // Exact, in any order.
  static Ids RowIds();
  static Ids HitIds(int number);

  // How often a push has been applied, up to 2.
  static int TimesHit(float row);

 private:
  v1::BatchPlan PlanOf(bool evaluation) const;
  void RunPlainLoop();

  const Options options_;
  std::vector<Window> windows_[2];
  std::vector<State> states_;
};

bool WithinRounding(const Values& values, const std::vector<double>& expected, bool coded = false);

}  // namespace gradkv::sim

#endif  // GRADKV_TESTS_SERVER_ELASTIC_MODEL_H_
