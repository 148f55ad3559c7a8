#include "tests/end_to_end/script.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <random>

#include "absl/strings/str_cat.h"

namespace gradkv {
namespace {

// Inputs are whole numbers up to this size, so their sums are exact in every dtype.
constexpr int kLargestInput = 4;

double RoundingError(DType dtype) {
  constexpr std::array<int, 4> kBits = {24, 53, 11, 8};
  return IsInteger(dtype) ? 0 : std::ldexp(1, -kBits.at(static_cast<size_t>(dtype)));
}

// Sets the operation's result to the reduction of its inputs, and returns their total weight.
double ReduceInputs(Operation& op) {
  const bool mean = op.rule.reduce == Reduce::kMean;
  op.expected.assign(op.inputs[0].numbers.size(), 0);
  double total = 0;
  for (const Operation::Input& input : op.inputs) total += input.weight;
  for (const Operation::Input& input : op.inputs) {
    if (input.weight == 0) continue;
    for (size_t i = 0; i < op.expected.size(); ++i) {
      op.expected[i] += (mean ? input.weight / total : 1) * input.numbers[i];
    }
  }
  const auto roundings = static_cast<double>(op.inputs.size() + 4);
  op.tolerance = mean ? roundings * kLargestInput * RoundingError(op.inputs[0].spec.dtype) : 0;
  return total;
}

class Writer {
 public:
  Writer(uint32_t seed, int world_size) : random_(seed), world_size_(world_size) {}

  ScriptStep NextStep() {
    ScriptStep step;
    for (int i = 0; i < 6; ++i) {
      // A key and a collective may have the same name.
      if (Below(4) > 0) step.push_back(OnKey(absl::StrCat("name", i)));
      if (Below(3) == 0) step.push_back(Collective(absl::StrCat("name", i)));
    }
    return step;
  }

 private:
  struct Stored {
    TensorSpec spec;
    UpdateRule rule;
    Numbers value;
    double tolerance = 0;

    void Apply(Operation& push) {
      if (ReduceInputs(push) == 0) return;
      if (!rule.optimizer) {
        value = push.expected;
        tolerance = push.tolerance;
        return;
      }
      double largest = 0;
      for (size_t i = 0; i < value.size(); ++i) {
        value[i] -= rule.optimizer->lr * push.expected[i];
        largest = std::max(largest, std::abs(value[i]));
      }
      tolerance += rule.optimizer->lr * push.tolerance + 2 * largest * RoundingError(spec.dtype);
    }
  };

  int Below(int limit) { return static_cast<int>(random_() % limit); }

  TensorSpec RandomSpec() {
    TensorSpec spec{kAllDTypes[Below(kAllDTypes.size())]};
    if (Below(7) == 0) return {spec.dtype, {2100 + Below(500)}};  // Too large to go inline.
    for (int dimensions = Below(4); dimensions > 0; --dimensions) spec.shape.push_back(Below(8));
    return spec;
  }

  UpdateRule RandomRule(DType dtype) {
    UpdateRule rule;
    if (IsInteger(dtype)) return rule;
    if (Below(2) == 0) rule.reduce = Reduce::kMean;
    if (Below(2) == 0) rule.optimizer = Sgd{.lr = 0.25};
    return rule;
  }

  Operation::Input RandomInput(const TensorSpec& spec, double weight) {
    Operation::Input input{spec, Numbers(spec.elements()), weight};
    for (double& number : input.numbers) number = Below(2 * kLargestInput + 1) - kLargestInput;
    if (weight == 0 && !IsInteger(spec.dtype)) {
      std::ranges::fill(input.numbers, std::numeric_limits<double>::quiet_NaN());
    }
    return input;
  }

  void AddInputs(Operation& op, const TensorSpec& spec, bool weighted) {
    constexpr std::array<double, 5> kWeights = {0, 0.5, 1, 3, 128};
    const bool all_zero = Below(12) == 0;
    for (int rank = 0; rank < world_size_; ++rank) {
      const double weight = all_zero ? 0 : kWeights[Below(kWeights.size())];
      op.inputs.push_back(RandomInput(spec, weighted ? weight : 1));
    }
  }

  Operation OnKey(const std::string& name) {
    constexpr std::array kKinds = {Operation::kPushThenPull, Operation::kPushThenPull,
                                   Operation::kPushPull,     Operation::kPushPull,
                                   Operation::kPull,         Operation::kDelete};
    const auto [entry, is_new] = keys_.try_emplace(name);
    Stored& key = entry->second;
    if (is_new) {
      key.spec = RandomSpec();
      key.rule = RandomRule(key.spec.dtype);
    }
    Operation op{is_new ? Operation::kInit : kKinds[Below(kKinds.size())], name, key.rule};
    const bool pushes = op.kind == Operation::kPushThenPull || op.kind == Operation::kPushPull;
    AddInputs(op, key.spec, pushes);
    if (is_new) key.value = op.inputs[0].numbers;
    if (pushes) key.Apply(op);
    op.expected = key.value;
    op.tolerance = key.tolerance;
    if (op.kind == Operation::kDelete) keys_.erase(entry);
    return op;
  }

  Operation Collective(const std::string& name) {
    constexpr std::array kKinds = {Operation::kAllReduce, Operation::kAllReduce,
                                   Operation::kBarrier, Operation::kBroadcast, Operation::kGather};
    Operation op{.kind = kKinds[Below(kKinds.size())], .name = name, .root = Below(world_size_)};
    if (op.kind == Operation::kAllReduce) {
      const TensorSpec spec = RandomSpec();
      op.rule.reduce = RandomRule(spec.dtype).reduce;
      AddInputs(op, spec, /*weighted=*/true);
      ReduceInputs(op);
      return op;
    }
    for (int rank = 0; rank < world_size_; ++rank)
      op.inputs.push_back(RandomInput(RandomSpec(), 1));
    op.expected = op.inputs[op.root].numbers;
    return op;
  }

  std::mt19937 random_;
  const int world_size_;
  std::map<std::string, Stored> keys_;
};

}  // namespace

std::vector<ScriptStep> RandomScript(uint32_t seed, int world_size, int steps) {
  Writer writer(seed, world_size);
  std::vector<ScriptStep> script(steps);
  std::ranges::generate(script, [&] { return writer.NextStep(); });
  return script;
}

}  // namespace gradkv
