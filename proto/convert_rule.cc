#include "proto/convert_rule.h"

#include <string_view>

#include "absl/strings/str_cat.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

// The wire lists these enums' values in the order of the code's.
template <typename Enum>
absl::StatusOr<Enum> ReadEnum(std::string_view name, int value, int highest) {
  if (value >= 0 && value <= highest) return static_cast<Enum>(value);
  return absl::InvalidArgumentError(absl::StrCat("unknown ", name, " ", value));
}

template <typename Message>
Message& WriteShared(const Optimizer& from, Message* to) {
  to->set_lr(from.lr);
  to->set_weight_decay(from.weight_decay);
  if (from.grad_scale != 1) to->set_grad_scale(from.grad_scale);
  if (from.clip_value) to->set_clip_value(*from.clip_value);
  return *to;
}

// v1::Optimizer and v1::UpdateRule have the same oneof.
void WriteOptimizer(const Optimizer& from, auto& to) {
  if (from.kind == Optimizer::Kind::kSgd) {
    v1::Sgd& sgd = WriteShared(from, to.mutable_sgd());
    sgd.set_momentum(from.momentum);
    sgd.set_nesterov(from.nesterov);
  } else if (from.kind == Optimizer::Kind::kAdagrad) {
    v1::Adagrad& adagrad = WriteShared(from, to.mutable_adagrad());
    adagrad.set_lr_decay(from.lr_decay);
    adagrad.set_initial_accumulator_value(from.initial_accumulator_value);
    adagrad.set_eps(from.eps);
  } else {
    v1::Adam& adam = WriteShared(
        from, from.kind == Optimizer::Kind::kAdam ? to.mutable_adam() : to.mutable_adamw());
    adam.set_beta1(from.betas[0]);
    adam.set_beta2(from.betas[1]);
    adam.set_eps(from.eps);
  }
}

Optimizer ReadShared(const auto& from, Optimizer to) {
  if (from.has_grad_scale()) to.grad_scale = from.grad_scale();
  if (from.has_clip_value()) to.clip_value = from.clip_value();
  return to;
}

Optimizer ReadAdam(const v1::Adam& from, Optimizer to) {
  if (from.has_lr()) to.lr = from.lr();
  if (from.has_beta1()) to.betas[0] = from.beta1();
  if (from.has_beta2()) to.betas[1] = from.beta2();
  if (from.has_weight_decay()) to.weight_decay = from.weight_decay();
  if (from.has_eps()) to.eps = from.eps();
  return ReadShared(from, to);
}

Optimizer ReadAdagrad(const v1::Adagrad& from) {
  Adagrad to{.lr_decay = from.lr_decay(),
             .weight_decay = from.weight_decay(),
             .initial_accumulator_value = from.initial_accumulator_value()};
  if (from.has_lr()) to.lr = from.lr();
  if (from.has_eps()) to.eps = from.eps();
  return ReadShared(from, to);
}

std::optional<Optimizer> ReadOptimizer(const auto& from) {
  if (from.has_adam()) return ReadAdam(from.adam(), Adam{});
  if (from.has_adamw()) return ReadAdam(from.adamw(), AdamW{});
  if (from.has_adagrad()) return ReadAdagrad(from.adagrad());
  if (!from.has_sgd()) return std::nullopt;
  const v1::Sgd& sgd = from.sgd();
  return ReadShared(sgd, Sgd{sgd.lr(), sgd.momentum(), sgd.weight_decay(), sgd.nesterov()});
}

}  // namespace

v1::Reduce ToProto(Reduce reduce) { return static_cast<v1::Reduce>(reduce); }

absl::StatusOr<Reduce> FromProto(v1::Reduce reduce) {
  return ReadEnum<Reduce>("reduce", reduce, v1::Reduce_MAX);
}

v1::Optimizer ToProto(const Optimizer& optimizer) {
  v1::Optimizer result;
  WriteOptimizer(optimizer, result);
  return result;
}

absl::StatusOr<std::optional<Optimizer>> FromProto(const v1::Optimizer& optimizer, DType dtype) {
  const std::optional<Optimizer> result = ReadOptimizer(optimizer);
  if (result) GRADKV_RETURN_IF_ERROR(result->Validate(dtype));
  return result;
}

v1::Compression ToProto(const Compression& compression) {
  v1::Compression result;
  result.set_codec(static_cast<v1::Compression::Codec>(compression.codec));
  if (compression.codec == Codec::kTwoBit) result.set_threshold(compression.threshold);
  if (compression.codec == Codec::kTopK) result.set_ratio(compression.ratio);
  return result;
}

absl::StatusOr<Compression> FromProto(const v1::Compression& compression, DType dtype) {
  Compression result;
  GRADKV_ASSIGN_OR_RETURN(
      result.codec, ReadEnum<Codec>("codec", compression.codec(), v1::Compression::Codec_MAX));
  if (compression.has_threshold()) result.threshold = compression.threshold();
  if (compression.has_ratio()) result.ratio = compression.ratio();
  GRADKV_RETURN_IF_ERROR(result.Validate(dtype));
  return result;
}

v1::UpdateRule ToProto(const UpdateRule& rule) {
  v1::UpdateRule result;
  result.set_reduce(ToProto(rule.reduce));
  if (rule.optimizer) WriteOptimizer(*rule.optimizer, result);
  result.set_mode(static_cast<v1::Mode>(rule.mode));
  if (rule.staleness) result.set_staleness(*rule.staleness);
  if (rule.compression.active()) *result.mutable_compression() = ToProto(rule.compression);
  if (rule.group) {
    v1::Group& group = *result.mutable_group();
    group.set_name(rule.group->name);
    group.set_size(rule.group->size);
    if (rule.group->max_norm) group.set_max_norm(*rule.group->max_norm);
    group.set_skip_nonfinite(rule.group->skip_nonfinite);
  }
  return result;
}

absl::StatusOr<UpdateRule> FromProto(const v1::UpdateRule& rule, DType dtype) {
  UpdateRule result{.optimizer = ReadOptimizer(rule)};
  GRADKV_ASSIGN_OR_RETURN(result.reduce, FromProto(rule.reduce()));
  GRADKV_ASSIGN_OR_RETURN(result.mode, ReadEnum<Mode>("mode", rule.mode(), v1::Mode_MAX));
  GRADKV_ASSIGN_OR_RETURN(result.compression, FromProto(rule.compression(), dtype));
  if (rule.has_staleness()) result.staleness = rule.staleness();
  if (rule.has_group()) {
    const v1::Group& group = rule.group();
    result.group = {group.name(), group.size(), std::nullopt, group.skip_nonfinite()};
    if (group.has_max_norm()) result.group->max_norm = group.max_norm();
  }
  GRADKV_RETURN_IF_ERROR(result.Validate(dtype));
  return result;
}

v1::RowInit ToProto(const RowInit& init) {
  v1::RowInit result;
  result.set_distribution(static_cast<v1::RowInit::Distribution>(init.distribution));
  result.set_scale(init.scale);
  result.set_seed(init.seed);
  return result;
}

absl::StatusOr<RowInit> FromProto(const v1::RowInit& init) {
  RowInit result{.scale = init.scale(), .seed = init.seed()};
  GRADKV_ASSIGN_OR_RETURN(result.distribution,
                          ReadEnum<RowInit::Distribution>("distribution", init.distribution(),
                                                          v1::RowInit::Distribution_MAX));
  GRADKV_RETURN_IF_ERROR(result.Validate());
  return result;
}

}  // namespace gradkv
