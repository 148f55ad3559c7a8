#include "tensor/rule.h"

#include <cmath>
#include <format>
#include <limits>
#include <string_view>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

constexpr size_t kMaxGroupNameBytes = 1024;

Optimizer FromAdam(Optimizer::Kind kind, const auto& adam) {
  Optimizer result = Sgd{.lr = adam.lr,
                         .weight_decay = adam.weight_decay,
                         .grad_scale = adam.grad_scale,
                         .clip_value = adam.clip_value};
  result.kind = kind;
  result.betas = adam.betas;
  result.eps = adam.eps;
  return result;
}

absl::Status Require(bool holds, std::string_view name, std::string_view what, double value) {
  if (holds) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(name, " must be ", what, ", but is ", value));
}

absl::Status NotNegative(std::string_view name, double value) {
  return Require(std::isfinite(value) && value >= 0, name, "finite and not negative", value);
}

absl::Status Positive(std::string_view name, double value) {
  return Require(std::isfinite(value) && value > 0, name, "finite and above 0", value);
}

absl::Status NeedsFloats(std::string_view what, DType dtype) {
  if (!IsInteger(dtype)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(what, " needs a floating-point dtype, not ", Name(dtype)));
}

absl::Status ValidateGroup(const Group& group) {
  if (group.name.empty() || group.name.size() > kMaxGroupNameBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("a group's name must have 1 to ", kMaxGroupNameBytes, " bytes"));
  }
  GRADKV_RETURN_IF_ERROR(Positive("a group's size", static_cast<double>(group.size)));
  return Positive("max_norm", group.max_norm.value_or(1));
}

}  // namespace

Optimizer::Optimizer(const Adam& adam) : Optimizer(FromAdam(Kind::kAdam, adam)) {}

Optimizer::Optimizer(const AdamW& adamw) : Optimizer(FromAdam(Kind::kAdamW, adamw)) {}

Optimizer::Optimizer(const Adagrad& adagrad)
    : Sgd{.lr = adagrad.lr,
          .weight_decay = adagrad.weight_decay,
          .grad_scale = adagrad.grad_scale,
          .clip_value = adagrad.clip_value},
      kind(Kind::kAdagrad),
      eps(adagrad.eps),
      lr_decay(adagrad.lr_decay),
      initial_accumulator_value(adagrad.initial_accumulator_value) {}

absl::Status Optimizer::Validate(DType dtype) const {
  absl::Status status = NeedsFloats("an optimizer", dtype);
  status.Update(NotNegative("lr", lr));
  status.Update(NotNegative("momentum", momentum));
  status.Update(NotNegative("weight_decay", weight_decay));
  status.Update(NotNegative("eps", eps));
  status.Update(NotNegative("lr_decay", lr_decay));
  status.Update(NotNegative("initial_accumulator_value", initial_accumulator_value));
  status.Update(Require(!nesterov || momentum > 0, "with nesterov, momentum", "above 0", momentum));
  for (const double beta : betas) {
    status.Update(Require(beta >= 0 && beta < 1, "each of betas", "from 0 to below 1", beta));
  }
  status.Update(Require(std::isfinite(grad_scale), "grad_scale", "finite", grad_scale));
  status.Update(Positive("clip_value", clip_value.value_or(1)));
  return status;
}

// With every digit, so that two optimizers that differ also read differently.
std::string Optimizer::ToString() const {
  static constexpr auto kNames = std::to_array({"Sgd", "Adam", "AdamW", "Adagrad"});
  const auto index = static_cast<size_t>(kind);
  const Optimizer usual = std::to_array<Optimizer>({Sgd{}, Adam{}, AdamW{}, Adagrad{}})[index];
  std::string text = std::format("{}(lr={}", kNames[index], lr);
  const auto add = [&](std::string_view name, double Optimizer::* field) {
    if (this->*field != usual.*field) text += std::format(", {}={}", name, this->*field);
  };
  add("momentum", &Optimizer::momentum);
  if (nesterov) text += ", nesterov";
  if (betas != usual.betas) text += std::format(", betas=({}, {})", betas[0], betas[1]);
  add("eps", &Optimizer::eps);
  add("weight_decay", &Optimizer::weight_decay);
  add("lr_decay", &Optimizer::lr_decay);
  add("initial_accumulator_value", &Optimizer::initial_accumulator_value);
  add("grad_scale", &Optimizer::grad_scale);
  if (clip_value) text += std::format(", clip_value={}", *clip_value);
  return text + ")";
}

absl::Status Compression::Validate(DType dtype) const {
  if (active()) GRADKV_RETURN_IF_ERROR(NeedsFloats("compression", dtype));
  if ((codec != Codec::kTwoBit && threshold != Compression().threshold) ||
      (codec != Codec::kTopK && ratio != Compression().ratio)) {
    return absl::InvalidArgumentError("only two_bit has a threshold, and only top_k a ratio");
  }
  using Limits = std::numeric_limits<float>;
  GRADKV_RETURN_IF_ERROR(Require(threshold >= Limits::min() && threshold <= Limits::max(),
                                 "the threshold", "a float32 above 0", threshold));
  return Require(ratio > 0 && ratio <= 1, "the ratio", "above 0 and at most 1", ratio);
}

std::string Compression::ToString() const {
  static constexpr auto kNames =
      std::to_array({"none", "float16", "bfloat16", "int8", "two_bit", "one_bit", "top_k"});
  std::string text = kNames[static_cast<size_t>(codec)];
  if (codec == Codec::kTwoBit) text += std::format("(threshold={})", threshold);
  if (codec == Codec::kTopK) text += std::format("(ratio={})", ratio);
  return text;
}

absl::Status UpdateRule::Validate(DType dtype) const {
  if (optimizer) GRADKV_RETURN_IF_ERROR(optimizer->Validate(dtype));
  if (reduce == Reduce::kMean) GRADKV_RETURN_IF_ERROR(NeedsFloats("a mean", dtype));
  GRADKV_RETURN_IF_ERROR(compression.Validate(dtype));
  if (staleness) {
    if (mode != Mode::kAsync) return absl::InvalidArgumentError("staleness needs the async mode");
    GRADKV_RETURN_IF_ERROR(NotNegative("staleness", static_cast<double>(*staleness)));
  }
  if (!group) return absl::OkStatus();
  if (mode == Mode::kAsync) return absl::InvalidArgumentError("a group needs the sync mode");
  if (!optimizer) return absl::InvalidArgumentError("a key in a group needs an optimizer");
  return ValidateGroup(*group);
}

std::string UpdateRule::ToString() const {
  std::string text(Name(reduce));
  if (optimizer) absl::StrAppend(&text, ", ", optimizer->ToString());
  if (mode == Mode::kAsync) text += ", async";
  if (staleness) absl::StrAppend(&text, ", staleness=", *staleness);
  if (compression.active()) absl::StrAppend(&text, ", compression=", compression.ToString());
  if (group) {
    text +=
        std::format(", Group(\"{}\", size={}", absl::Utf8SafeCHexEscape(group->name), group->size);
    if (group->max_norm) text += std::format(", max_norm={}", *group->max_norm);
    text += group->skip_nonfinite ? ", skip_nonfinite)" : ")";
  }
  return text;
}

absl::Status RowInit::Validate() const {
  if (distribution != Distribution::kZeros) return Positive("the initial rows' scale", scale);
  return Require(scale == 0, "with no distribution, the initial rows' scale", "0", scale);
}

std::string RowInit::ToString() const {
  static constexpr auto kNames = std::to_array({"zeros", "uniform", "normal"});
  return std::format("{}(scale={}, seed={})", kNames[static_cast<size_t>(distribution)], scale,
                     seed);
}

}  // namespace gradkv
