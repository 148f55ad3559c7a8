#include "tests/server/elastic/model.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "server/batches/order.h"

namespace gradkv::sim {
namespace {

using Doubles = std::vector<double>;

constexpr int kWidth = 6;
constexpr int kRows = 4;
constexpr int64_t kEvaluationSize = 5;
constexpr double kMaxNorm = 1.5;
constexpr Sgd kMomentum{.lr = 0.1, .momentum = 0.5};

// Known to both the workers and the plain loop.
double Target(int64_t sample, size_t element) {
  return static_cast<double>((sample * 37 + element * 11) % 23) / 16 - 0.7;
}

Doubles MeanTarget(std::span<const int64_t> samples) {
  Doubles mean(kWidth);
  for (size_t i = 0; i < kWidth; ++i) {
    for (const int64_t sample : samples) mean[i] += Target(sample, i) / samples.size();
  }
  return mean;
}

// One element under torch's formulas.
struct Element {
  double Step(const Optimizer& optimizer, double gradient, size_t number) {
    if (optimizer.kind == Optimizer::Kind::kSgd) {
      first = optimizer.momentum * first + gradient;
      return -optimizer.lr * first;
    }
    const auto [beta1, beta2] = optimizer.betas;
    first = beta1 * first + (1 - beta1) * gradient;
    second = beta2 * second + (1 - beta2) * gradient * gradient;
    return -optimizer.lr * first / (1 - std::pow(beta1, number)) /
           (std::sqrt(second / (1 - std::pow(beta2, number))) + optimizer.eps);
  }

  double first = 0;
  double second = 0;
};

Request PushOf(const std::string& key, Values values, size_t weight) {
  Call call = MakeCall(Verb::kPush, key, values.size());
  call.weight = static_cast<double>(weight);
  return {std::move(call), std::move(values)};
}

}  // namespace

Model::Model(Options options) : options_(std::move(options)) {
  for (const bool evaluation : {false, true}) {
    const v1::BatchPlan plan = PlanOf(evaluation);
    for (int64_t epoch = 0; epoch < kEpochs; ++epoch) {
      const Order order(plan.size(), plan.seed() + epoch);
      for (int64_t i = 0; i < plan.size(); ++i) {
        if (i % plan.global_batch() == 0) windows_[evaluation].push_back({epoch});
        Window& window = windows_[evaluation].back();
        window.samples.push_back(order[i]);
        window.epoch_detail = epoch + static_cast<double>(i + 1) / plan.size();
      }
    }
  }
  RunPlainLoop();
}

void Model::RunPlainLoop() {
  State state = {{"weights", Doubles(kWidth, 1)}, {"bias", Doubles(1)}, {"own", Doubles(2)}};
  if (options_.codec <= Codec::kFloat16) state["coded"] = Doubles(kWidth);
  if (options_.tables) state["rows"] = Doubles(kRows);
  std::map<std::pair<std::string, size_t>, Element> elements;
  const auto update = [&](const std::string& key, size_t i, const Optimizer& how, double gradient) {
    if (!state.contains(key)) return;
    state[key][i] += elements[{key, i}].Step(how, gradient, states_.size());
  };

  Optimizer optimizer = *OptimizerAt(-1);
  for (const Window& window : windows(false)) {
    optimizer = OptimizerAt(std::ssize(states_)).value_or(optimizer);
    states_.push_back(state);
    const Doubles target = MeanTarget(window.samples);
    const double bias = target[0] * static_cast<double>(window.samples.size());
    double norm = std::abs(bias);
    for (size_t i = 0; i < kWidth; ++i) norm = std::hypot(norm, state["weights"][i] - target[i]);
    const double clip = std::min(1.0, kMaxNorm / (norm + 1e-6));
    for (size_t i = 0; i < kWidth; ++i) {
      update("weights", i, optimizer, clip * (state["weights"][i] - target[i]));
      update("coded", i, kMomentum, target[i]);
    }
    update("bias", 0, kMomentum, clip * bias);
    std::map<size_t, double> rows;
    for (const int64_t sample : window.samples) rows[sample % kRows] += Target(sample, 1);
    for (const auto& [row, sum] : rows) update("rows", row, kMomentum, sum / window.samples.size());
    state["own"][0] += 1;
    state["own"][1] += Loss(window.samples);
  }
  states_.push_back(state);
}

std::vector<Request> Model::Inits() const {
  std::vector<Request> inits;
  const auto add = [&inits](const std::string& key, Values values, const UpdateRule& rule) {
    Call call = InitCall(key, std::ssize(values), rule);
    inits.push_back({std::move(call), std::move(values)});
  };
  const Group group{"clipped", 2, kMaxNorm};
  add("weights", Values(kWidth, 1),
      {.reduce = Reduce::kMean, .optimizer = OptimizerAt(-1), .group = group});
  add("bias", {0}, {.optimizer = kMomentum, .group = group});
  add("coded", Values(kWidth),
      {.reduce = Reduce::kMean, .optimizer = kMomentum, .compression = {options_.codec}});
  add("marks", Values(PlaceOfMark(true, kEpochs, 0)), {.optimizer = Sgd{1}});
  if (options_.asynchronous) add("hits", Values(kPushes), {.mode = Mode::kAsync});
  if (options_.tables) inits.push_back({InitTableCall("rows", {Reduce::kMean, kMomentum})});
  if (options_.tables && options_.asynchronous) {
    const Adam adam{.lr = 1, .betas = {0, 0.5}};
    inits.push_back({InitTableCall("hit rows", {.optimizer = adam, .mode = Mode::kAsync})});
  }
  return inits;
}

v1::BatchPlan Model::PlanOf(bool evaluation) const {
  v1::BatchPlan plan;
  plan.set_size(evaluation ? kEvaluationSize : options_.size);
  plan.set_global_batch(options_.global_batch);
  plan.set_seed(options_.seed + (evaluation ? 100 : 0));
  plan.set_tail(v1::BatchPlan::TAIL_EXACT);
  plan.set_end_epoch(kEpochs);
  return plan;
}

Call Model::NextStep(std::optional<int64_t> evaluation) const {
  Call call = MakeCall(Verb::kNextStep, evaluation ? "evaluation" : "training");
  call.next_step.set_name(call.name);
  call.next_step.set_has_state(options_.has_state);
  v1::BatchPlan& plan = *call.next_step.mutable_plan() = PlanOf(evaluation.has_value());
  if (evaluation) {
    plan.mutable_start()->set_epoch(*evaluation);
    plan.set_end_epoch(*evaluation + 1);
  }
  return call;
}

std::optional<Optimizer> Model::OptimizerAt(int64_t step) const {
  if (step != -1 && step % 3 != 1) return std::nullopt;
  const double lr = 0.4 / static_cast<double>(step + 3);
  // With a small eps, Adam would make much of the rounding in a gradient near 0.
  if (options_.adam) return Adam{.lr = lr, .betas = {0.8, 0.9}, .eps = 0.05};
  return Sgd{.lr = lr, .momentum = 0.9};
}

std::vector<Request> Model::Gradients(const Values& weights,
                                      std::span<const int64_t> samples) const {
  const size_t count = samples.size();
  const Doubles target = MeanTarget(samples);
  Values gradient = weights;
  for (size_t i = 0; i < kWidth; ++i) gradient[i] -= static_cast<float>(target[i]);
  std::vector<Request> pushes;
  pushes.push_back(PushOf("weights", gradient, count));
  pushes.push_back(PushOf("bias", {static_cast<float>(target[0] * count)}, count));
  pushes.push_back(PushOf("coded", {target.begin(), target.end()}, count));
  if (!options_.tables) return pushes;
  Ids ids;
  Values rows;
  for (const int64_t sample : samples) {
    ids.push_back(RowIds()[sample % kRows]);
    rows.push_back(static_cast<float>(Target(sample, 1) / count));
  }
  pushes.push_back({RowsCall(Verb::kPushRows, "rows", ids, count), PackRows(ids, rows)});
  return pushes;
}

Request Model::Marks(bool evaluation, int64_t epoch, std::span<const int64_t> samples,
                     int mark) const {
  Values gradient(PlaceOfMark(true, kEpochs, 0));
  for (const int64_t sample : samples) gradient.at(PlaceOfMark(evaluation, epoch, sample)) -= mark;
  return PushOf("marks", gradient, samples.size());
}

std::vector<Request> Model::Hit(int number) const {
  Values one(kPushes);
  one[number] = 1;
  std::vector<Request> pushes;
  pushes.push_back(PushOf("hits", one, 1));
  if (options_.tables) {
    const Ids ids = HitIds(number);
    pushes.push_back(
        {RowsCall(Verb::kPushRows, "hit rows", ids), PackRows(ids, Values(ids.size(), 1))});
  }
  for (Request& push : pushes) push.call.retry_id = number + 1;
  return pushes;
}

size_t Model::PlaceOfMark(bool evaluation, int64_t epoch, int64_t sample) const {
  return evaluation ? kEpochs * options_.size + epoch * kEvaluationSize + sample
                    : epoch * options_.size + sample;
}

float Model::Loss(std::span<const int64_t> samples) {
  int64_t sum = 0;
  for (const int64_t sample : samples) sum += int64_t{1} << sample;
  return static_cast<float>(sum);
}

Ids Model::RowIds() { return {-7, 0, 5, 1 << 20}; }

Ids Model::HitIds(int number) { return {3 * number, 3 * number + 1, 3 * number + 2}; }

// By the number of the update, Adam's first step here is 1 to 1.42, and its second 0.81 or more.
int Model::TimesHit(float row) {
  if (row == 0) return 0;
  return row < -0.99 && row > -1.42 ? 1 : 2;
}

bool WithinRounding(const Values& values, const std::vector<double>& expected, bool coded) {
  return std::ranges::equal(values, expected, [coded](float value, double wanted) {
    return std::abs(value - wanted) <= (coded ? 1e-3 : 1e-5);
  });
}

}  // namespace gradkv::sim
