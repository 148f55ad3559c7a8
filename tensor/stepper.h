#ifndef GRADKV_TENSOR_STEPPER_H_
#define GRADKV_TENSOR_STEPPER_H_

// The optimizers' arithmetic, in SIMD. As in tensor/kernels.h, every CPU gives the same bits and
// pointers may have any alignment. How the elements are divided among calls changes nothing.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "absl/strings/cord.h"
#include "tensor/dtype.h"
#include "tensor/rule.h"

namespace gradkv {

// Of an optimizer's state, and of the master copy, which a key has if this is not its own dtype.
constexpr DType StateDType(DType dtype) {
  return dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

// torch.optim's names for the state tensors that a step reads and writes: none, "momentum_buffer",
// "exp_avg" and "exp_avg_sq", or "sum".
std::span<const std::string_view> StateNames(const Optimizer& optimizer);

// Writes `count` elements of state as it is before the first step.
void FillState(const Optimizer& optimizer, DType dtype, size_t count, std::byte* state);

// One step of an optimizer, for any part of a floating-point key or table. Thread-safe.
class Stepper {
 public:
  struct Memory {
    const std::byte* value;           // Not read if there is a master copy.
    std::byte* output;                // May be `value`.
    std::byte* master;                // Null unless the dtype is half precision.
    std::array<std::byte*, 2> state;  // In the order of StateNames.
  };

  // `number` counts from 1. `clip` is the group's factor, which comes after `grad_scale`.
  Stepper(const Optimizer& optimizer, DType dtype, uint64_t number, double clip = 1);

  void Apply(size_t count, const std::byte* gradient, const Memory& memory) const;
  void Apply(const absl::Cord& gradient, const Memory& memory) const;  // Pieces may split elements.

  // What is the same for all elements, worked out in float64.
  struct Factors {
    Optimizer::Kind kind;
    bool has_momentum;
    bool nesterov;
    double grad_scale;
    double clip;
    double bound;         // Of the gradient's magnitude.
    double weight_decay;  // What is added to the gradient, so not AdamW's.
    double shrink;        // AdamW's factor on the value.
    double momentum;      // Or Adam's first beta.
    double beta2;
    double correction;  // The root of the bias correction of Adam's second moment.
    double eps;
    double rate;
  };

 private:
  DType dtype_;
  Factors factors_;
};

// In float64, for a floating-point dtype. Not finite if an element is not.
double SumOfSquares(DType dtype, const absl::Cord& data);

}  // namespace gradkv

#endif  // GRADKV_TENSOR_STEPPER_H_
