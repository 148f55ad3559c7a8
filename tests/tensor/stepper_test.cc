#include "tensor/stepper.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "tests/tensor/every_target.h"
#include "tests/tensor/reference.h"

namespace gradkv {
namespace {

using reference::Bytes;
using reference::SameBits;
using Kind = Optimizer::Kind;

constexpr double kInfinite = std::numeric_limits<double>::infinity();

std::vector<Optimizer> Optimizers() {
  return {Sgd{.lr = 0.1},
          Sgd{.lr = 0.1, .momentum = 0.9},
          Sgd{.lr = 0.05, .momentum = 0.8, .weight_decay = 0.1, .nesterov = true},
          Sgd{.lr = 0.1, .weight_decay = 0.2, .grad_scale = -3, .clip_value = 0.7},
          Adam{},
          Adam{.lr = 0.1, .betas = {0.3, 0.9}, .eps = 1e-3, .weight_decay = 0.1},
          Adam{.lr = 0.02, .betas = {0, 0.5}, .grad_scale = 2, .clip_value = 0.5},
          AdamW{.lr = 0.1, .weight_decay = 0.3},
          Adagrad{},
          Adagrad{.lr = 0.1, .lr_decay = 0.2, .weight_decay = 0.1, .initial_accumulator_value = 2}};
}

// One element in float64, by the formulas of torch.optim's documentation.
struct Element {
  void Step(const Optimizer& o, double gradient, double t, double clip) {
    const double bound = o.clip_value.value_or(kInfinite);
    double g = std::clamp(gradient * o.grad_scale * clip, -bound, bound);
    if (o.kind == Kind::kAdamW) {
      value -= o.lr * o.weight_decay * value;
    } else {
      g += o.weight_decay * value;
    }
    auto& [m, v] = state;
    if (o.kind == Kind::kSgd) {
      m = o.momentum * m + g;
      value -= o.lr * (o.nesterov ? g + o.momentum * m : m);
    } else if (o.kind == Kind::kAdagrad) {
      m += g * g;
      value -= o.lr / (1 + (t - 1) * o.lr_decay) * g / (std::sqrt(m) + o.eps);
    } else {
      const auto [b1, b2] = o.betas;
      m = b1 * m + (1 - b1) * g;
      v = b2 * v + (1 - b2) * g * g;
      value -= o.lr * m / (1 - std::pow(b1, t)) / (std::sqrt(v / (1 - std::pow(b2, t))) + o.eps);
    }
  }

  double value;
  std::array<double, 2> state;
};

Bytes Recode(DType from, const Bytes& bytes, DType to) {
  const size_t count = bytes.size() / ElementSize(from);
  Bytes result(count * ElementSize(to));
  for (size_t i = 0; i < count; ++i) {
    reference::Set(to, reference::Get(from, bytes.data(), i), result.data(), i);
  }
  return result;
}

struct Key {
  Key(const Optimizer& optimizer, DType dtype, const Bytes& initial) : value(initial) {
    const size_t count = initial.size() / ElementSize(dtype);
    if (StateDType(dtype) != dtype) master = Recode(dtype, initial, StateDType(dtype));
    for (size_t i = 0; i < StateNames(optimizer).size(); ++i) {
      state[i].assign(count * ElementSize(StateDType(dtype)), std::byte{0xA5});
      FillState(optimizer, dtype, count, state[i].data());
    }
  }

  // What a key does not have is null.
  Stepper::Memory memory() {
    return {value.data(), value.data(), master.data(), {state[0].data(), state[1].data()}};
  }

  bool operator==(const Key&) const = default;

  Bytes value;
  Bytes master;
  std::array<Bytes, 2> state;
};

class StepperTest : public EveryTarget {
 protected:
  Bytes Normal(DType dtype, size_t count) {
    Bytes bytes(count * ElementSize(dtype));
    for (size_t i = 0; i < count; ++i) {
      reference::Set(dtype, std::normal_distribution()(random_), bytes.data(), i);
    }
    return bytes;
  }

  void CompareWithFloat64(const Optimizer& optimizer, DType dtype, uint64_t first_step) {
    constexpr size_t kCount = 37;
    Key key(optimizer, dtype, Normal(dtype, kCount));
    std::vector<Element> expected(kCount);
    for (size_t i = 0; i < kCount; ++i) {
      expected[i] = {reference::Get(dtype, key.value.data(), i),
                     {optimizer.initial_accumulator_value, 0}};
    }
    for (uint64_t step = first_step; step < first_step + 25; ++step) {
      const Bytes gradient = Normal(dtype, kCount);
      const double clip = step % 3 == 0 ? 0.4 : 1;
      Stepper(optimizer, dtype, step, clip).Apply(kCount, gradient.data(), key.memory());
      for (size_t i = 0; i < kCount; ++i) {
        expected[i].Step(optimizer, reference::Get(dtype, gradient.data(), i), step, clip);
      }
    }
    const DType wide = StateDType(dtype);
    const Bytes& precise = wide == dtype ? key.value : key.master;
    const double tolerance = wide == DType::kFloat64 ? 1e-12 : 1e-5;
    for (size_t i = 0; i < kCount; ++i) {
      ASSERT_NEAR(reference::Get(wide, precise.data(), i), expected[i].value, tolerance);
      for (size_t s = 0; s < StateNames(optimizer).size(); ++s) {
        const double state = expected[i].state[s];
        ASSERT_NEAR(reference::Get(wide, key.state[s].data(), i), state,
                    tolerance * (1 + std::abs(state)));
      }
    }
    EXPECT_TRUE(SameBits(key.value, Recode(wide, precise, dtype)));
  }
};

TEST_P(StepperTest, FollowsTheFormulasInFloat64) {
  for (const Optimizer& optimizer : Optimizers()) {
    for (const DType dtype : kFloatDTypes) {
      for (const uint64_t first_step : {uint64_t{1}, uint64_t{1000}, uint64_t{1} << 40}) {
        SCOPED_TRACE(testing::Message() << optimizer.ToString() << Name(dtype) << first_step);
        CompareWithFloat64(optimizer, dtype, first_step);
      }
    }
  }
}

TEST_P(StepperTest, NeitherTheTargetNorTheCutsChangeABit) {
  for (const Optimizer& optimizer : Optimizers()) {
    for (const DType dtype : kFloatDTypes) {
      for (const size_t count : {0, 1, 15, 17, 333}) {
        Key key(optimizer, dtype, reference::AwkwardElements(dtype, count, random_));
        for (const size_t longest : {1, 300, 100'000}) {
          const Bytes gradient = reference::AwkwardElements(dtype, count, random_);
          const Stepper stepper(optimizer, dtype, longest, 0.9);
          const Key expected = OnBaseline([&] {
            Key copy = key;
            stepper.Apply(count, gradient.data(), copy.memory());
            return copy;
          });
          stepper.Apply(reference::Fragment(gradient, longest, random_), key.memory());
          ASSERT_TRUE(key == expected) << optimizer.ToString() << Name(dtype) << count;
          // Recode makes every NaN the plain one.
          const DType wide = StateDType(dtype);
          ASSERT_TRUE(SameBits(key.value, Recode(dtype, key.value, dtype)));
          for (const Bytes& bytes : {key.master, key.state[0], key.state[1]}) {
            ASSERT_TRUE(SameBits(bytes, Recode(wide, bytes, wide)));
          }
        }
      }
    }
  }
}

TEST_P(StepperTest, PlainSgdIsOneProductAndOneSumAndMayWriteElsewhere) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    const Bytes value = reference::AwkwardElements(dtype, 777, random_);
    const Bytes gradient = reference::AwkwardElements(dtype, 777, random_);
    Bytes expected =
        reference::Sum(dtype, 777, std::array{Term{value.data(), 1}, Term{gradient.data(), -0.1}});
    expected.insert(expected.begin(), 3, std::byte{0});
    expected.insert(expected.end(), 64, std::byte{0});
    Bytes output(expected.size());
    Stepper(Sgd{.lr = 0.1}, dtype, 1)
        .Apply(reference::Fragment(gradient, 300, random_), {value.data(), output.data() + 3});
    EXPECT_TRUE(SameBits(output, expected)) << Name(dtype);
  }
}

TEST_P(StepperTest, TheMasterCopyAddsUpStepsThatHalfPrecisionWouldLose) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    const Sgd sgd = {.lr = 0x1p-13};
    Bytes one(2);
    reference::Set(dtype, 1, one.data(), 0);
    Key key(sgd, dtype, one);
    Stepper::Memory memory = key.memory();
    memory.value = nullptr;
    for (int step = 1; step <= 1024; ++step) Stepper(sgd, dtype, step).Apply(1, one.data(), memory);
    EXPECT_EQ(reference::Get(dtype, key.value.data(), 0), 0.875);
  }
}

TEST_P(StepperTest, ClippingByValueBoundsInfinitiesAndKeepsNans) {
  constexpr auto kHuge = static_cast<float>(kInfinite);
  const std::array gradient = {kHuge, -kHuge, 0.25F, std::nanf("")};
  std::array<float, 4> value = {};
  std::byte* bytes = std::as_writable_bytes(std::span(value)).data();
  Stepper(Sgd{.lr = 1, .clip_value = 2}, DType::kFloat32, 1)
      .Apply(value.size(), std::as_bytes(std::span(gradient)).data(), {bytes, bytes});
  EXPECT_EQ(value[0], -2);
  EXPECT_EQ(value[1], 2);
  EXPECT_EQ(value[2], -0.25);
  EXPECT_TRUE(std::isnan(value[3]));
}

TEST_P(StepperTest, SumOfSquaresHasTheSameBitsOnEveryTargetAndForAllCuts) {
  for (const DType dtype : kFloatDTypes) {
    for (const size_t count : {0, 1, 255, 257, 5003}) {
      const Bytes data = Normal(dtype, count);
      long double expected = 0;
      for (size_t i = 0; i < count; ++i)
        expected += std::pow(reference::Get(dtype, data.data(), i), 2);
      const auto sum = [&](size_t longest) {
        return SumOfSquares(dtype, reference::Fragment(data, longest, random_));
      };
      const double baseline = OnBaseline([&] { return sum(1 << 30); });
      EXPECT_NEAR(baseline, expected, 1e-14 * expected);
      for (const size_t longest : {3, 700, 1 << 30}) EXPECT_EQ(sum(longest), baseline);
    }
  }
}

TEST_P(StepperTest, SumOfSquaresIsFiniteJustIfTheElementsAre) {
  for (const DType dtype : kFloatDTypes) {
    const double large = dtype == DType::kFloat16 ? 6e4 : 3e38;
    for (const double element : {large, kInfinite, -kInfinite, std::nan("")}) {
      for (const size_t index : {0, 300}) {
        Bytes data = Normal(dtype, 301);
        reference::Set(dtype, element, data.data(), index);
        const double sum = SumOfSquares(dtype, reference::Fragment(data, 500, random_));
        EXPECT_EQ(std::isfinite(sum), element == large) << Name(dtype) << " " << element;
      }
    }
  }
}

GRADKV_TEST_ON_EVERY_TARGET(StepperTest);

TEST(StateNamesTest, AreThoseOfTorch) {
  const auto names = [](const Optimizer& optimizer) {
    return std::vector(StateNames(optimizer).begin(), StateNames(optimizer).end());
  };
  using Names = std::vector<std::string_view>;
  EXPECT_EQ(names(Sgd{.lr = 1, .weight_decay = 1}), Names{});
  EXPECT_EQ(names(Sgd{.lr = 1, .momentum = 0.9}), Names{"momentum_buffer"});
  EXPECT_EQ(names(Adam{}), (Names{"exp_avg", "exp_avg_sq"}));
  EXPECT_EQ(names(AdamW{}), names(Adam{}));
  EXPECT_EQ(names(Adagrad{}), Names{"sum"});
}

}  // namespace
}  // namespace gradkv
