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
      {"init", "push", "push_pull", "delete", "all_reduce", "barrier", "broadcast", "gather",
       "pull", "keys", "batches", "order", "leave", "close"});
  return kNames[static_cast<size_t>(verb)];
}

peer::Header::Space Call::space() const {
  if (verb <= Verb::kDelete || verb == Verb::kPull) return peer::Header::SPACE_KEY;
  if (is_round()) return peer::Header::SPACE_COLLECTIVE;
  return is_about_batches() ? peer::Header::SPACE_BATCHES : peer::Header::SPACE_JOB;
}

std::string Call::Describe() const {
  std::string text(Name(verb));
  if (!name.empty()) absl::StrAppend(&text, " of ", Quote(name));
  if (round) absl::StrAppend(&text, ", round ", round->round);
  return text;
}

Signature Signature::Of(const Call& call) {
  switch (call.verb) {
    case Verb::kPush:
    case Verb::kPushPull:
      return {peer::OPERATION_PUSH, call.tensor, call.rule.reduce};
    case Verb::kAllReduce:
      return {peer::OPERATION_ALL_REDUCE, call.tensor, call.rule.reduce};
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
  GRADKV_RETURN_IF_ERROR(UpdateRule{signature.reduce}.Validate(signature.tensor.dtype));
  return signature;
}

peer::Signature Signature::ToProto() const {
  peer::Signature proto;
  proto.set_operation(operation);
  *proto.mutable_tensor() = gradkv::ToProto(tensor);
  proto.set_reduce(gradkv::ToProto(reduce));
  proto.set_root(Number(root));
  return proto;
}

std::string Signature::ToString() const {
  std::string name =
      absl::AsciiStrToLower(absl::StripPrefix(peer::Operation_Name(operation), "OPERATION_"));
  switch (operation) {
    case peer::OPERATION_ALL_REDUCE:
      return absl::StrCat(name, "(", tensor.ToString(), ", ", Name(reduce), ")");
    case peer::OPERATION_BROADCAST:
    case peer::OPERATION_GATHER:
      return absl::StrCat(name, "(root=", Number(root), ")");
    default:
      return name;
  }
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
