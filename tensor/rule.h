#ifndef GRADKV_TENSOR_RULE_H_
#define GRADKV_TENSOR_RULE_H_

// What pushes do to a key: optimizers, modes, groups and compression, described as data.

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "tensor/dtype.h"

namespace gradkv {

// The optimizers have torch.optim's arithmetic, names and defaults. First the gradient is
// multiplied by `grad_scale`, then clipped with its Group, and then clamped to ±`clip_value`.
struct Sgd {
  double lr = 0;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
  double grad_scale = 1;
  std::optional<double> clip_value;

  bool operator==(const Sgd&) const = default;
};

struct Adam {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  double grad_scale = 1;
  std::optional<double> clip_value;
};

struct AdamW {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  double grad_scale = 1;
  std::optional<double> clip_value;
};

struct Adagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  double grad_scale = 1;
  std::optional<double> clip_value;
};

// Any of the above. What its kind has no use for is 0. The base holds Sgd's arguments, most of
// which the others have too.
struct Optimizer : Sgd {
  enum class Kind : uint8_t { kSgd, kAdam, kAdamW, kAdagrad };

  Optimizer() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  constexpr Optimizer(const Sgd& sgd) : Sgd(sgd) {}
  Optimizer(const Adam& adam);
  Optimizer(const AdamW& adamw);
  Optimizer(const Adagrad& adagrad);
  // NOLINTEND(google-explicit-constructor)

  absl::Status Validate(DType dtype) const;
  std::string ToString() const;  // "Sgd(lr=0.1)": the rate, and what is not at its default.
  bool operator==(const Optimizer&) const = default;
  friend bool operator==(const Optimizer& a, const Sgd& b) { return a == Optimizer(b); }

  Kind kind = Kind::kSgd;
  std::array<double, 2> betas = {};
  double eps = 0;
  double lr_decay = 0;
  double initial_accumulator_value = 0;
};

// Synchronous dense keys with optimizers that update together. A push of one is complete only when
// all have had their round, so push them all before waiting for any.
struct Group {
  std::string name;
  int64_t size = 0;                // How many keys it has. In Init, 0 means those of that call.
  std::optional<double> max_norm;  // As in torch's clip_grad_norm_, over all the keys.
  bool skip_nonfinite = false;     // If any gradient has an infinity or a NaN, no key changes.

  bool operator==(const Group&) const = default;
};

enum class Codec : uint8_t { kNone, kFloat16, kBFloat16, kInt8, kTwoBit, kOneBit, kTopK };

// How tensors travel between hosts, both ways. What a codec leaves out is added to the next round.
struct Compression {
  Codec codec = Codec::kNone;
  double threshold = 0.5;  // Only for kTwoBit: each host sends +threshold, -threshold or 0.
  double ratio = 0.01;     // Only for kTopK: the part of each chunk that is sent.

  bool active() const { return codec != Codec::kNone; }
  absl::Status Validate(DType dtype) const;
  std::string ToString() const;  // "two_bit(threshold=0.5)"
  bool operator==(const Compression&) const = default;
};

enum class Mode : uint8_t {
  kSync,   // A round is one push from every worker. With no optimizer, it replaces the value.
  kAsync,  // Each push is applied by itself. With no optimizer, it is added to the value.
};

struct UpdateRule {
  Reduce reduce = Reduce::kSum;
  std::optional<Optimizer> optimizer;
  Mode mode = Mode::kSync;

  // For kAsync: a worker that has pushed n times gets the value only when all have pushed
  // n - staleness times.
  std::optional<int64_t> staleness;

  Compression compression;
  std::optional<Group> group;

  // InvalidArgument if the rule makes no sense, or none for this dtype.
  absl::Status Validate(DType dtype) const;

  std::string ToString() const;  // "mean, Sgd(lr=0.1)"
  bool operator==(const UpdateRule&) const = default;
};

// What a table's rows hold before their first push: a function of the seed and the id alone.
struct RowInit {
  enum class Distribution : uint8_t { kZeros, kUniform, kNormal };

  Distribution distribution = Distribution::kZeros;
  double scale = 0;  // The bound of kUniform, or the standard deviation of kNormal.
  uint64_t seed = 0;

  absl::Status Validate() const;
  std::string ToString() const;  // "normal(scale=0.1, seed=7)"
  bool operator==(const RowInit&) const = default;
};

}  // namespace gradkv

#endif  // GRADKV_TENSOR_RULE_H_
