#include "server/protocol/muster.h"

#include <algorithm>
#include <utility>

#include "proto/convert.h"

namespace gradkv {
namespace {

Rank RankOf(const CallPtr& call) { return call->rank; }

}  // namespace

void Muster::Add(Context& context, CallPtr call) {
  if (!calls_.empty()) {
    const Signature first = Signature::Of(*calls_.front());
    if (const Signature own = Signature::Of(*call); own != first) {
      return context.Fail(
          Disagreement(context.view(), *call->round, calls_.front()->rank, first, call->rank, own));
    }
  }
  const auto place = std::ranges::lower_bound(calls_, call->rank, {}, RankOf);
  calls_.insert(place, std::move(call));
}

bool Muster::Begin(Context& context) {
  if (begun_ || calls_.size() < context.departures().PresentOn(context.self())) return false;
  begun_ = true;
  return true;
}

ExchangePlan Muster::Plan(const View& view) const {
  const Call& first = *calls_.front();
  ExchangePlan plan{.id = *first.round, .signature = Signature::Of(first), .witness = first.rank};
  plan.priority = std::ranges::max(calls_, {}, &Call::priority)->priority;
  if (first.verb == Verb::kBroadcast || first.verb == Verb::kGather || first.is_checkpoint()) {
    for (const CallPtr& call : calls_) {
      if (call->verb == Verb::kBroadcast && call->rank != call->root) continue;
      peer::RankTensor& shape = plan.shapes.emplace_back();
      shape.set_rank(Number(call->rank));
      *shape.mutable_tensor() = ToProto(call->tensor);
    }
    return plan;
  }
  for (const CallPtr& call : calls_) {
    const int worker = view.PlaceOnHost(call->rank);
    if (call->weight > 0) plan.inputs.push_back({worker, call->input, call->weight});
    if (call->output) plan.outputs.push_back({worker, *call->output});
  }
  return plan;
}

bool Muster::Has(Rank rank) const { return std::ranges::binary_search(calls_, rank, {}, RankOf); }

v1::Reply RoundReply(const Call& call, double weight) {
  v1::Reply reply;
  reply.set_round(call.round->round);
  reply.set_weight(weight);
  if (call.output) *reply.add_tensors() = ToProto(call.tensor);
  return reply;
}

}  // namespace gradkv
