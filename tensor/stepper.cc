#include "tensor/stepper.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "absl/log/check.h"
#include "tensor/element_reader.h"
#include "tensor/stepper_simd.h"

namespace gradkv {
namespace {

using Kind = Optimizer::Kind;

// The last bit of std::pow depends on the library and the CPU.
double Power(double base, uint64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result *= base;
    base *= base;
  }
  return result;
}

Stepper::Factors FactorsOf(const Optimizer& optimizer, uint64_t number, double clip) {
  const bool decoupled = optimizer.kind == Kind::kAdamW;
  Stepper::Factors factors = {
      .kind = optimizer.kind,
      .has_momentum = optimizer.momentum != 0,
      .nesterov = optimizer.nesterov,
      .grad_scale = optimizer.grad_scale,
      .clip = clip,
      .bound = optimizer.clip_value.value_or(std::numeric_limits<double>::infinity()),
      .weight_decay = decoupled ? 0 : optimizer.weight_decay,
      .shrink = decoupled ? 1 - optimizer.lr * optimizer.weight_decay : 1,
      .momentum = optimizer.momentum,
      .eps = optimizer.eps,
      .rate = optimizer.lr};
  if (optimizer.kind == Kind::kAdagrad) {
    factors.rate /= 1 + static_cast<double>(number - 1) * optimizer.lr_decay;
  } else if (optimizer.kind != Kind::kSgd) {
    factors.momentum = optimizer.betas[0];
    factors.beta2 = optimizer.betas[1];
    factors.rate /= 1 - Power(optimizer.betas[0], number);
    factors.correction = std::sqrt(1 - Power(optimizer.betas[1], number));
  }
  return factors;
}

template <typename T>
void Fill(T value, size_t count, std::byte* to) {
  for (size_t i = 0; i < count; ++i) std::memcpy(to + i * sizeof(T), &value, sizeof(T));
}

}  // namespace

std::span<const std::string_view> StateNames(const Optimizer& optimizer) {
  static constexpr auto kMomentum = std::to_array<std::string_view>({"momentum_buffer"});
  static constexpr auto kMoments = std::to_array<std::string_view>({"exp_avg", "exp_avg_sq"});
  static constexpr auto kSum = std::to_array<std::string_view>({"sum"});
  if (optimizer.kind == Kind::kAdagrad) return kSum;
  if (optimizer.kind != Kind::kSgd) return kMoments;
  if (optimizer.momentum != 0) return kMomentum;
  return {};
}

void FillState(const Optimizer& optimizer, DType dtype, size_t count, std::byte* state) {
  const double initial = optimizer.initial_accumulator_value;
  if (StateDType(dtype) == DType::kFloat64) return Fill(initial, count, state);
  Fill(static_cast<float>(initial), count, state);
}

Stepper::Stepper(const Optimizer& optimizer, DType dtype, uint64_t number, double clip)
    : dtype_(dtype), factors_(FactorsOf(optimizer, number, clip)) {
  CHECK(!IsInteger(dtype) && number > 0);
}

void Stepper::Apply(size_t count, const std::byte* gradient, const Memory& memory) const {
  simd::Step(dtype_, factors_, count, gradient, memory);
}

void Stepper::Apply(const absl::Cord& gradient, const Memory& memory) const {
  ForEachRun(dtype_, gradient, [&](size_t first, size_t count, const std::byte* run) {
    const auto at = [first](auto* start, DType dtype) {
      return start == nullptr ? nullptr : start + first * ElementSize(dtype);
    };
    const DType wide = StateDType(dtype_);
    Apply(count, run,
          {.value = at(memory.value, dtype_),
           .output = at(memory.output, dtype_),
           .master = at(memory.master, wide),
           .state = {at(memory.state[0], wide), at(memory.state[1], wide)}});
  });
}

double SumOfSquares(DType dtype, const absl::Cord& data) {
  CHECK(!IsInteger(dtype));
  // An element's index alone picks its sum, so neither the cuts nor the vectors' width can change
  // the order of the additions.
  std::array<double, 256> sums = {};
  ForEachRun(dtype, data, [&](size_t first, size_t count, const std::byte* run) {
    for (size_t done = 0; done < count;) {
      const size_t slot = (first + done) % sums.size();
      const size_t part = std::min(count - done, sums.size() - slot);
      simd::AddSquares(dtype, part, run + done * ElementSize(dtype), &sums[slot]);
      done += part;
    }
  });
  const double sum = std::accumulate(sums.begin(), sums.end(), 0.0);
  return std::isnan(sum) ? std::numeric_limits<double>::quiet_NaN() : sum;
}

}  // namespace gradkv
