#include "server/protocol/batch_feed.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "server/batches/dealing.h"
#include "server/protocol/wording.h"

namespace gradkv {
namespace {

constexpr int64_t kStepsAhead = 8;
constexpr int64_t kBalancedStepsAhead = 1;  // Each step fetched early is split on older news.
constexpr size_t kStepsKept = 32;

bool IsWellFormed(const peer::GlobalBatch& global, int world_size) {
  int64_t left = global.batch().global_indices_size();
  for (const int64_t size : global.sizes()) {
    if (size < 0 || size > left) return false;
    left -= size;
  }
  return (global.sizes_size() == 1 || global.sizes_size() == world_size) &&
         global.paddings_size() == global.sizes_size();
}

}  // namespace

void BatchFeed::Get(const CallPtr& call) {
  const v1::GetBatch& request = call->batch;
  const absl::StatusOr<Plan> plan = Plan::Parse(request.plan(), context_.view().world_size());
  if (!plan.ok()) return context_.calls().Refuse(*call, plan.status());
  if (request.step() < 0 || request.step() > kMaxStep) {
    return context_.calls().Refuse(
        *call, absl::InvalidArgumentError(absl::StrCat("step must be from 0 to ", kMaxStep)));
  }
  const RoundId pass{peer::Header::SPACE_BATCHES, call->name, request.pass()};
  if (request.has_pace() && plan->proto.balance()) {
    peer::Message message = context_.NewMessage(pass);
    message.mutable_pace_report()->set_rank(Number(call->rank));
    *message.mutable_pace_report()->mutable_pace() = request.pace();
    context_.Send(DealerOf(context_.view(), *plan), std::move(message));
  }

  v1::Batch news;
  news.set_steps_left(StepsLeft(*plan, request.step()));
  if (request.count_only() || news.steps_left() == 0) return Answer(*call, std::move(news));
  if (plan->proto.has_order_from() && call->rank == Rank{plan->proto.order_from()}) {
    if (const std::optional<int64_t> epoch = dealer_.AwaitedOrder(pass, *plan, request.step())) {
      news.set_order_wanted(*epoch);
      return Answer(*call, std::move(news));
    }
  }

  Step& step = FetchFrom(*call, pass, *plan);
  if (!step.global) return step.waiting.push_back(call);
  Answer(*call, SliceForRank(*step.global, Number(call->rank), request.whole()));
}

// Asks for the call's step and the next few, unless that has been done.
BatchFeed::Step& BatchFeed::FetchFrom(const Call& call, const RoundId& pass, const Plan& plan) {
  const std::string plan_id = plan.proto.SerializeAsString();
  const int64_t first = call.batch.step();
  const int64_t last = first + std::min({plan.proto.balance() ? kBalancedStepsAhead : kStepsAhead,
                                         StepsLeft(plan, first) - 1, kMaxStep - first});
  // Never beyond the next epoch, because the dealer holds only two shuffles.
  const int64_t last_epoch = EpochsOf(plan, first).first + 1;
  for (int64_t step = first; step <= last; ++step) {
    if (steps_.contains(StepId{pass, plan_id, step})) continue;
    if (EpochsOf(plan, step).first > last_epoch) break;
    steps_[{pass, plan_id, step}];
    peer::Message message = context_.NewMessage(pass);
    peer::BatchWanted& wanted = *message.mutable_batch_wanted();
    *wanted.mutable_plan() = plan.proto;
    wanted.set_step(step);
    wanted.set_rank(Number(call.rank));
    context_.Send(DealerOf(context_.view(), plan), std::move(message));
  }
  return steps_.at({pass, plan_id, first});
}

void BatchFeed::OnGlobalBatch(HostId from, peer::Message message) {
  peer::GlobalBatch& global = *message.mutable_global_batch();
  const auto found = steps_.find(
      {RoundId::Of(message.header()), global.plan().SerializeAsString(), global.step()});
  if (found == steps_.end() || found->second.global ||
      !(global.has_refusal() || IsWellFormed(global, context_.view().world_size()))) {
    return context_.FailOnMalformed(from, "batch");
  }
  const std::vector<CallPtr> waiting = std::exchange(found->second.waiting, {});
  if (global.has_refusal()) {
    for (const CallPtr& call : waiting) context_.calls().Refuse(*call, FromProto(global.refusal()));
    steps_.erase(found);
    return;
  }
  for (const CallPtr& call : waiting) {
    Answer(*call, SliceForRank(global, Number(call->rank), call->batch.whole()));
  }
  if (!context_.budget().Grow(found->second.reservation, global.SpaceUsedLong()).ok()) {
    steps_.erase(found);
    return;
  }
  found->second.global = std::move(global);

  std::deque<StepId>& arrivals = arrivals_[message.header().name()];
  arrivals.push_back(found->first);
  if (arrivals.size() > kStepsKept) {
    steps_.erase(arrivals.front());
    arrivals.pop_front();
  }
}

bool BatchFeed::AwaitsOrder(const Call& call) {
  return call.verb == Verb::kGetBatch && call.batch.plan().has_order_from();
}

void BatchFeed::GiveUp(Call& call) {
  const Rank root{call.batch.plan().order_from()};
  context_.calls().Refuse(call, absl::DeadlineExceededError(
                                    absl::StrCat("no order from ", context_.view().Describe(root),
                                                 " in ", InSeconds(call.timeout))));
}

void BatchFeed::Answer(Call& call, v1::Batch batch) {
  v1::Reply reply;
  *reply.mutable_batch() = std::move(batch);
  context_.calls().Answer(call, std::move(reply));
}

}  // namespace gradkv
