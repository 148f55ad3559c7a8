#include "server/protocol/collectives.h"

#include <ranges>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "server/protocol/wording.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

// The next exchange of the same round, with nothing in it yet.
ExchangePlan SecondStage(const Call& call) {
  return {.id = call.round->SecondStage(), .signature = Signature::Of(call), .witness = call.rank};
}

}  // namespace

void Collectives::Contribute(const CallPtr& call) {
  if (!context_.view().Contains(call->root)) {
    return context_.calls().Refuse(
        *call,
        absl::InvalidArgumentError(absl::StrCat(
            "the root is ", call->root, ", but the world size is ", context_.view().world_size())));
  }
  RoundId id = CurrentRound(call->space(), call->name);
  absl::Status reserved =
      memory_.Cover(id, call->verb == Verb::kAllReduce ? call->tensor.bytes() : 0);
  if (reserved.ok())
    reserved = memory_.residuals().CoverCall(id, call->tensor, call->rule.compression);
  if (!reserved.ok()) return context_.calls().Refuse(*call, reserved);
  Line& line = lines_[id.Line()];
  call->round = std::move(id);
  line.muster.Add(context_, call);
  BeginIfReady(line);
}

void Collectives::OnLocalRankLeft() {
  for (auto& [name, line] : lines_) BeginIfReady(line);
}

void Collectives::RestartRounds() {
  lines_.clear();
  begun_ = 0;
}

RoundId Collectives::CurrentRound(peer::Header::Space space, const std::string& name) const {
  const auto found = lines_.find({space, name});
  return {space, name, 0, found == lines_.end() ? 1 : found->second.round};
}

bool Collectives::HasArrived(const RoundId& id, Rank rank) const {
  const auto found = lines_.find(id.Line());
  return found != lines_.end() && found->second.muster.Has(rank);
}

void Collectives::BeginIfReady(Line& line) {
  if (line.muster.calls().empty() || !line.muster.Begin(context_)) return;
  ++begun_;
  exchanges_.Begin(
      line.muster.Plan(context_.view()), [this, &line](const ExchangeOutcome& outcome) {
        const Verb verb = line.muster.calls().front()->verb;
        if (verb != Verb::kAllReduce && verb != Verb::kBarrier) return OnShapes(line, outcome);
        Finish(line, [&outcome](const Call& call) { return RoundReply(call, outcome.weight); });
      });
}

void Collectives::OnShapes(Line& line, const ExchangeOutcome& outcome) {
  const CallPtr first = line.muster.calls().front();
  Shapes shapes;
  for (const peer::RankTensor& shape : outcome.shapes) {
    absl::StatusOr<TensorSpec> spec = FromProto(shape.tensor());
    if (!spec.ok()) return context_.Fail(WithContext(first->Describe(), spec.status()));
    shapes[Rank{shape.rank()}] = *std::move(spec);
  }
  if (first->is_checkpoint()) return Checkpoint(line, shapes);
  const auto root = shapes.find(first->root);
  if (root == shapes.end()) {
    const absl::Status gone =
        absl::FailedPreconditionError(absl::StrCat("the root, ", first->root, ", has left"));
    return Finish(line, [&gone](const Call& call) { return Refusal(call, gone); });
  }
  const absl::Status status =
      first->verb == Verb::kBroadcast ? Broadcast(line, root->second) : Gather(line, shapes);
  if (!status.ok()) context_.Fail(WithContext(first->Describe(), status));
}

void Collectives::Checkpoint(Line& line, const Shapes& shapes) {
  // No worker is awaited any more, and a large checkpoint may take any time.
  for (const CallPtr& call : line.muster.calls()) call->round.reset();
  const auto ranks = std::views::keys(shapes);
  checkpoints_.OnMet(line.muster.calls(), std::vector(ranks.begin(), ranks.end()),
                     [this, &line](const v1::Reply& reply) {
                       Finish(line, [&reply](const Call&) { return reply; });
                     });
}

absl::Status Collectives::Broadcast(Line& line, const TensorSpec& tensor) {
  // The copy, and the totals on their way into it.
  GRADKV_ASSIGN_OR_RETURN(Reservation reservation, context_.budget().Reserve(2 * tensor.bytes()));
  const Buffer copy = Buffer::Allocate(tensor.bytes());
  ExchangePlan plan = SecondStage(*line.muster.calls().front());
  plan.signature.tensor = tensor;
  plan.copy = copy;
  for (const CallPtr& call : line.muster.calls()) {
    if (call->rank != call->root) continue;
    plan.inputs.push_back({context_.view().PlaceOnHost(call->rank), call->input, 1});
  }
  exchanges_.Begin(std::move(plan), [this, &line, tensor, copy,
                                     reservation = std::move(reservation)](const ExchangeOutcome&) {
    Finish(line, [&](const Call& call) {
      v1::Reply reply = RoundReply(call, 0);
      *reply.add_tensors() = ToProto(tensor);
      reply.set_data(copy.Lend());
      return reply;
    });
  });
  return absl::OkStatus();
}

absl::Status Collectives::Gather(Line& line, const Shapes& shapes) {
  for (const CallPtr& call : line.muster.calls()) gathers_.SendPieces(*call);
  const Call& first = *line.muster.calls().front();
  if (context_.view().HostOf(first.root) != context_.self()) {
    ConfirmGather(line, {});
    return absl::OkStatus();
  }
  v1::Reply reply = RoundReply(first, 0);
  for (int rank = 0; rank < context_.view().world_size(); ++rank) {
    const auto found = shapes.find(Rank{rank});
    *reply.add_tensors() =
        ToProto(found == shapes.end() ? TensorSpec{DType::kFloat32, {0}} : found->second);
  }
  return gathers_.Collect(*first.round, shapes,
                          [this, &line, reply = std::move(reply)](const Buffer& whole) mutable {
                            reply.set_data(whole.Lend());
                            ConfirmGather(line, std::move(reply));
                          });
}

// The root's host comes to this meeting last, so after it the workers' buffers are free.
void Collectives::ConfirmGather(Line& line, v1::Reply for_root) {
  exchanges_.Begin(SecondStage(*line.muster.calls().front()),
                   [this, &line, for_root = std::move(for_root)](const ExchangeOutcome&) {
                     Finish(line, [&for_root](const Call& call) {
                       return call.rank == call.root ? for_root : RoundReply(call, 0);
                     });
                   });
}

void Collectives::Finish(Line& line, absl::FunctionRef<v1::Reply(const Call&)> reply) {
  for (const CallPtr& call : line.muster.calls()) context_.calls().Answer(*call, reply(*call));
  line = {.round = line.round + 1};
  ++completed_;
}

}  // namespace gradkv
