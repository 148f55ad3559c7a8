#include "tensor/stepper_simd.h"

#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/stepper_simd.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "hwy/highway.h"
#include "tensor/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradkv::simd::HWY_NAMESPACE {
namespace {

// The step for the vectors of a tag `D`. The operations and their order are torch.optim's.
template <typename Format, typename D>
class VectorStep {
 public:
  HWY_INLINE VectorStep(const Stepper::Factors& factors, const Stepper::Memory& memory)
      : f_(factors), memory_(memory) {}

  HWY_INLINE void Run(const std::byte* gradient, size_t i) const {
    const size_t offset = i * Format::kBytes;
    V value = kHasMaster ? Load(memory_.master, i) : Format::Load(D(), memory_.value + offset);
    V g = Clip(Format::Load(D(), gradient + offset));
    if (f_.weight_decay != 0) g = hn::Add(g, Times(f_.weight_decay, value));
    if (f_.shrink != 1) value = Times(f_.shrink, value);
    value = WithPlainNans(D(), hn::Sub(value, Descent(g, i)));
    if constexpr (kHasMaster) Store(value, memory_.master, i);
    Format::Store(D(), value, memory_.output + offset);
  }

 private:
  using Lane = Format::Lane;
  using V = hn::Vec<D>;
  static constexpr bool kHasMaster = Format::kBytes < sizeof(Lane);

  static HWY_INLINE V All(double x) { return hn::Set(D(), static_cast<Lane>(x)); }
  static HWY_INLINE V Times(double factor, V v) { return hn::Mul(All(factor), v); }

  static HWY_INLINE V Load(const std::byte* state, size_t i) {
    return FullFormat<Lane>::Load(D(), state + i * sizeof(Lane));
  }
  static HWY_INLINE void Store(V v, std::byte* state, size_t i) {
    FullFormat<Lane>::Store(D(), WithPlainNans(D(), v), state + i * sizeof(Lane));
  }

  // Not with Min and Max, which may drop a NaN.
  HWY_INLINE V Clip(V g) const {
    g = Times(f_.clip, Times(f_.grad_scale, g));
    const V bound = All(f_.bound);
    return hn::IfThenElse(hn::Gt(hn::Abs(g), bound), hn::CopySignToAbs(bound, g), g);
  }

  // Updates the state, and returns what to subtract from the value.
  HWY_INLINE V Descent(V g, size_t i) const {
    if (f_.kind == Optimizer::Kind::kSgd) return SgdDescent(g, i);
    return f_.kind == Optimizer::Kind::kAdagrad ? AdagradDescent(g, i) : AdamDescent(g, i);
  }

  HWY_INLINE V SgdDescent(V g, size_t i) const {
    if (!f_.has_momentum) return Times(f_.rate, g);
    const V buffer = hn::Add(Times(f_.momentum, Load(memory_.state[0], i)), g);
    Store(buffer, memory_.state[0], i);
    return Times(f_.rate, f_.nesterov ? hn::Add(g, Times(f_.momentum, buffer)) : buffer);
  }

  HWY_INLINE V AdamDescent(V g, size_t i) const {
    V mean = Load(memory_.state[0], i);
    const V gap = hn::Sub(g, mean);
    // From the nearer end, like torch.lerp, so that a beta of 0 gives the gradient itself.
    mean = f_.momentum > 0.5 ? hn::Add(mean, Times(1 - f_.momentum, gap))
                             : hn::Sub(g, Times(f_.momentum, gap));
    const V square =
        hn::Add(Times(f_.beta2, Load(memory_.state[1], i)), hn::Mul(Times(1 - f_.beta2, g), g));
    Store(mean, memory_.state[0], i);
    Store(square, memory_.state[1], i);
    const V root = hn::Div(hn::Sqrt(square), All(f_.correction));
    return hn::Div(Times(f_.rate, mean), hn::Add(root, All(f_.eps)));
  }

  HWY_INLINE V AdagradDescent(V g, size_t i) const {
    const V sum = hn::Add(Load(memory_.state[0], i), hn::Mul(g, g));
    Store(sum, memory_.state[0], i);
    return hn::Div(Times(f_.rate, g), hn::Add(hn::Sqrt(sum), All(f_.eps)));
  }

  // Copies, which the compiler knows that no store changes.
  Stepper::Factors f_;
  Stepper::Memory memory_;
};

template <typename Visit>
HWY_INLINE void WithFormatOf(DType dtype, Visit visit) {
  if (dtype == DType::kFloat32) return visit(FullFormat<float>());
  if (dtype == DType::kFloat64) return visit(FullFormat<double>());
  if (dtype == DType::kFloat16) return visit(Float16Format());
  visit(BFloat16Format());
}

void StepOnTarget(DType dtype, const Stepper::Factors& factors, size_t count,
                  const std::byte* gradient, const Stepper::Memory& memory) {
  WithFormatOf(dtype, [&, count, gradient]<typename Format>(Format) HWY_ATTR {
    using Whole = hn::ScalableTag<typename Format::Lane>;
    using One = hn::CappedTag<typename Format::Lane, 1>;
    const size_t lanes = hn::Lanes(Whole());
    size_t i = 0;
    for (const VectorStep<Format, Whole> step(factors, memory); i + lanes <= count; i += lanes) {
      step.Run(gradient, i);
    }
    if (i == count) return;
    for (const VectorStep<Format, One> step(factors, memory); i < count; ++i) step.Run(gradient, i);
  });
}

void AddSquaresOnTarget(DType dtype, size_t count, const std::byte* data, double* sums) {
  WithFormatOf(dtype, [=]<typename Format>(Format) HWY_ATTR {
    ForEachVector<double>(count, [=]<typename D>(D d, size_t i) HWY_ATTR {
      const std::byte* from = data + i * Format::kBytes;
      hn::Vec<D> v;
      if constexpr (std::is_same_v<typename Format::Lane, double>) {
        v = Format::Load(d, from);
      } else {
        v = hn::PromoteTo(d, Format::Load(hn::Rebind<float, D>(), from));
      }
      hn::StoreU(hn::Add(hn::LoadU(d, sums + i), hn::Mul(v, v)), d, sums + i);
    });
  });
}

}  // namespace
}  // namespace gradkv::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradkv::simd {

HWY_EXPORT(StepOnTarget);
HWY_EXPORT(AddSquaresOnTarget);

void Step(DType dtype, const Stepper::Factors& factors, size_t count, const std::byte* gradient,
          const Stepper::Memory& memory) {
  HWY_DYNAMIC_DISPATCH(StepOnTarget)(dtype, factors, count, gradient, memory);
}

void AddSquares(DType dtype, size_t count, const std::byte* data, double* sums) {
  HWY_DYNAMIC_DISPATCH(AddSquaresOnTarget)(dtype, count, data, sums);
}

}  // namespace gradkv::simd
#endif  // HWY_ONCE
