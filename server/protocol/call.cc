#include "server/protocol/call.h"

#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "proto/convert.h"
#include "server/protocol/view.h"
#include "server/protocol/wording.h"
#include "tensor/status_macros.h"

namespace gradkv {

std::string_view Name(Verb verb) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"init",          "push",       "push_pull",    "push_rows", "delete_rows",
       "delete",        "all_reduce", "barrier",      "broadcast", "gather",
       "save",          "load",       "pull",         "pull_rows", "export_rows",
       "set_optimizer", "keys",       "snapshot",     "batches",   "order",
       "next_step",     "commit",     "supply_state", "leave",     "close"});
  return kNames[static_cast<size_t>(verb)];
}

peer::Header::Space Call::space() const {
  if (verb <= Verb::kDelete) return peer::Header::SPACE_KEY;
  if (verb <= Verb::kGather) return peer::Header::SPACE_COLLECTIVE;
  if (is_checkpoint()) return peer::Header::SPACE_CHECKPOINT;
  if (verb <= Verb::kSetOptimizer) return peer::Header::SPACE_KEY;
  if (is_about_steps()) return peer::Header::SPACE_STEP;
  return is_about_batches() ? peer::Header::SPACE_BATCHES : peer::Header::SPACE_JOB;
}

std::string Call::Describe() const {
  std::string text(Name(verb));
  if (table) text += "_table";
  const std::string& subject = is_checkpoint() ? checkpoint.folder() : name;
  if (!subject.empty()) absl::StrAppend(&text, " of ", Quote(subject));
  if (round && !is_checkpoint())
    absl::StrAppend(&text, is_about_steps() ? ", step " : ", round ", round->round);
  return text;
}

Signature Signature::Of(const Call& call) {
  switch (call.verb) {
    case Verb::kPush:
    case Verb::kPushPull:
      return {peer::OPERATION_PUSH,  call.tensor,   call.rule.reduce, Rank{0},
              call.rule.compression, call.optimizer};
    case Verb::kAllReduce:
      return {peer::OPERATION_ALL_REDUCE, call.tensor, call.rule.reduce, Rank{0},
              call.rule.compression};
    case Verb::kPushRows:
      return {.operation = peer::OPERATION_PUSH_ROWS, .optimizer = call.optimizer};
    case Verb::kDeleteRows:
      return {.operation = peer::OPERATION_DELETE_ROWS};
    case Verb::kSave:
      return {.operation = peer::OPERATION_SAVE};
    case Verb::kLoad:
      return {.operation = peer::OPERATION_LOAD};
    case Verb::kDelete:
      return {.operation = peer::OPERATION_DELETE};
    case Verb::kBroadcast:
      return {.operation = peer::OPERATION_BROADCAST, .root = call.root};
    case Verb::kGather:
      return {.operation = peer::OPERATION_GATHER, .root = call.root};
    default:
      return {};
  }
}

absl::StatusOr<Signature> Signature::Parse(const peer::Signature& proto) {
  Signature signature{.operation = proto.operation(), .root = Rank{proto.root()}};
  GRADKV_ASSIGN_OR_RETURN(signature.tensor, FromProto(proto.tensor()));
  GRADKV_ASSIGN_OR_RETURN(signature.reduce, FromProto(proto.reduce()));
  const DType dtype = signature.tensor.dtype;
  GRADKV_RETURN_IF_ERROR(UpdateRule{signature.reduce}.Validate(dtype));
  GRADKV_ASSIGN_OR_RETURN(signature.compression, FromProto(proto.compression(), dtype));
  GRADKV_ASSIGN_OR_RETURN(signature.optimizer, FromProto(proto.optimizer(), dtype));
  return signature;
}

peer::Signature Signature::ToProto() const {
  peer::Signature proto;
  proto.set_operation(operation);
  *proto.mutable_tensor() = gradkv::ToProto(tensor);
  proto.set_reduce(gradkv::ToProto(reduce));
  proto.set_root(Number(root));
  if (compression.active()) *proto.mutable_compression() = gradkv::ToProto(compression);
  if (optimizer) *proto.mutable_optimizer() = gradkv::ToProto(*optimizer);
  return proto;
}

std::string Signature::ToString() const {
  std::string name =
      absl::AsciiStrToLower(absl::StripPrefix(peer::Operation_Name(operation), "OPERATION_"));
  switch (operation) {
    case peer::OPERATION_ALL_REDUCE:
      return absl::StrCat(name, "(", tensor.ToString(), ", ", Name(reduce),
                          compression.active() ? ", " + compression.ToString() : "", ")");
    case peer::OPERATION_BROADCAST:
    case peer::OPERATION_GATHER:
      return absl::StrCat(name, "(root=", Number(root), ")");
    default:
      return optimizer ? absl::StrCat(name, " after set_optimizer(", optimizer->ToString(), ")")
                       : name;
  }
}

absl::Status OnlyAsynchronous() {
  return absl::FailedPreconditionError(
      "a client with no rank can only list and pull keys, and create and push asynchronous ones in "
      "a job that is kept");
}

absl::Status Disagreement(const View& view, const RoundId& id, Rank rank,
                          const Signature& signature, Rank other_rank,
                          const Signature& other_signature) {
  return absl::AbortedError(absl::StrCat("in round ", id.round, " of ", Quote(id.name), ", ",
                                         view.Describe(rank), " called ", signature.ToString(),
                                         " but ", view.Describe(other_rank), " called ",
                                         other_signature.ToString()));
}

}  // namespace gradkv
