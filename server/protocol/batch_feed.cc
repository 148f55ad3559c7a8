#include "server/protocol/batch_feed.h"

#include <utility>

#include "proto/convert.h"
#include "server/batches/order.h"
#include "server/protocol/dealer.h"

namespace gradkv {
namespace {

constexpr int64_t kStepsAhead = 8;
constexpr size_t kStepsKept = 32;

}  // namespace

void BatchFeed::Get(const CallPtr& call) {
  const v1::GetBatch& request = call->batch;
  if (const absl::Status valid = ValidatePlan(request.plan(), request.step()); !valid.ok()) {
    return context_.calls().Refuse(*call, valid);
  }
  const RoundId pass{peer::Header::SPACE_BATCHES, call->name, request.pass()};
  const std::string plan = request.plan().SerializeAsString();
  // Never beyond the next epoch, because the dealer holds a whole order for each.
  const int64_t last_epoch = EpochOf(request.plan(), request.step()) + 1;
  for (int64_t step = request.step();
       step <= request.step() + kStepsAhead && EpochOf(request.plan(), step) <= last_epoch;
       ++step) {
    if (!steps_.try_emplace({pass, plan, step}).second) continue;
    peer::Message message = context_.NewMessage(pass);
    peer::BatchWanted& wanted = *message.mutable_batch_wanted();
    *wanted.mutable_plan() = request.plan();
    wanted.set_step(step);
    wanted.set_rank(Number(call->rank));
    context_.Send(kDealer, std::move(message));
  }
  Step& step = steps_.at({pass, plan, request.step()});
  if (step.batch) return Answer(*call, *step.batch);
  step.waiting.push_back(call);
}

void BatchFeed::OnGlobalBatch(peer::Message message) {
  peer::GlobalBatch& body = *message.mutable_global_batch();
  const auto found =
      steps_.find({RoundId::Of(message.header()), body.plan().SerializeAsString(), body.step()});
  if (found == steps_.end()) return context_.FailOnMalformed(kDealer, "batch");
  const std::vector<CallPtr> waiting = std::exchange(found->second.waiting, {});
  if (body.has_refusal()) {
    for (const CallPtr& call : waiting) context_.calls().Refuse(*call, FromProto(body.refusal()));
    steps_.erase(found);
    return;
  }
  for (const CallPtr& call : waiting) Answer(*call, body.batch());
  found->second.batch = std::move(*body.mutable_batch());

  std::deque<StepId>& arrivals = arrivals_[message.header().name()];
  arrivals.push_back(found->first);
  if (arrivals.size() > kStepsKept) {
    steps_.erase(arrivals.front());
    arrivals.pop_front();
  }
}

void BatchFeed::Answer(Call& call, const v1::Batch& global) {
  v1::Reply reply;
  *reply.mutable_batch() = SliceForRank(global, Number(call.rank), context_.view().world_size());
  context_.calls().Answer(call, std::move(reply));
}

}  // namespace gradkv
