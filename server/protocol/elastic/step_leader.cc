#include "server/protocol/elastic/step_leader.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "server/batches/dealing.h"
#include "server/protocol/wording.h"

namespace gradkv {

StepLeader::Answer StepLeader::Advance(Call& call, const Hand& hand, const Plan& plan) {
  if (busy_) return Answer::kNotYet;
  const bool over = StepsLeft(plan, 0) == 0;
  const bool lacks_state = call.next_step.has_state() && !holdings_.worker_state;
  if (lacks_state && holdings_.progress->has_state() && !hand.worker.informed()) {
    if (over) return Answer::kOver;
    context_.Fail(absl::DataLossError("it has lost all the workers that had their state"));
    return Answer::kNotYet;
  }
  if (IsCheckpointDue(over)) {
    if (lacks_state) return Answer::kStateWanted;
    WriteCheckpoint(hand);
    return Answer::kNotYet;
  }
  if (over) {
    holdings_.shuffles.erase(call.name);
    if (hand.worker.informed()) holdings_.worker_state.reset();  // It may change from here on.
    return Answer::kOver;
  }
  if (headcount_.paused()) return Answer::kNotYet;
  const bool has_newcomers = context_.step() == context_.view().proto().step() &&
                             headcount_.stepping > std::max(1, headcount_.informed);
  if (lacks_state && has_newcomers) return Answer::kStateWanted;
  Deal(call, plan);
  return Answer::kNotYet;
}

bool StepLeader::IsCheckpointDue(bool over) const {
  const v1::Elastic& settings = context_.view().proto().elastic();
  const uint64_t saved_at = holdings_.progress->saved_at();
  const auto every = static_cast<uint64_t>(settings.every());
  if (settings.checkpoint().empty() || holdings_.committed == saved_at) return false;
  return over || (every > 0 && holdings_.committed / every > saved_at / every);
}

void StepLeader::WriteCheckpoint(const Hand& hand) {
  WorkersPlace place{.state = holdings_.worker_state};
  for (const auto& [name, loop] : holdings_.progress->loops()) {
    place.positions[name] = loop.position();
    place.steps[name] = loop.steps();
  }
  busy_ = true;
  const std::string& folder = context_.view().proto().elastic().checkpoint();
  const auto next = [optimizers = hand.optimizers](const std::string& key) {
    return optimizers.contains(key) ? std::optional(optimizers.at(key)) : std::nullopt;
  };
  Save(core_.keys.site(), folder, std::move(place), next,
       [this, &folder](const absl::Status& status) {
         busy_ = false;
         holdings_.progress->set_saved_at(holdings_.committed);
         if (!status.ok()) {
           holdings_.warning = absl::StrCat(
               "the checkpoint ", Quote(folder), " was not written on ",
               context_.view().host(context_.self()).daemon().host(), ": ", status.message());
         }
         changed_();
       });
}

void StepLeader::Deal(Call& call, const Plan& plan) {
  Holdings::Shuffles& shuffles = holdings_.shuffles[call.name];
  const size_t table = plan.shuffled() ? Order::Footprint(plan.proto.size()) : 0;
  const absl::Status room =
      context_.budget().Grow(shuffles.reservation, RecentOrders::kKept * table);
  if (!room.ok()) return context_.calls().Refuse(call, room);

  peer::Message message = context_.NewMessage();
  peer::Opening& opening = *message.mutable_opening();
  *opening.mutable_request() = call.next_step;
  opening.set_number(StepsDone(*holdings_.progress, call.name));
  opening.set_worker_state(call.next_step.has_state() && holdings_.worker_state);
  opening.set_saved_at(holdings_.progress->saved_at());
  // They must fit in one message.
  const auto steps = std::min<int64_t>(
      {1 + call.next_step.ahead(), StepsLeft(plan, 0), kMaxGlobalBatch / plan.global_batch});
  busy_ = true;
  context_.Produce(
      table + steps * plan.global_batch * sizeof(int64_t),
      [plan, steps, &orders = shuffles.orders, message = std::move(message)]() mutable {
        const auto sample_at = [&](int64_t epoch, int64_t at) {
          return plan.shuffled() ? orders.Get(plan.proto.size(), plan.proto.seed() + epoch)[at]
                                 : at;
        };
        for (int64_t step = 0; step < steps; ++step) {
          *message.mutable_opening()->add_batches() = DealStep(plan, step, plan.sizes, sample_at);
        }
        return std::move(message);
      },
      [this](const peer::Message& dealt) {
        busy_ = false;
        context_.Send(context_.view().hosts(), dealt);
      });
}

void StepLeader::SupplyState(const CallPtr& call) {
  holdings_.worker_state.reset();
  const absl::StatusOr<Buffer> copy = context_.budget().Allocate(call->input.size());
  if (!copy.ok()) return context_.calls().Refuse(*call, copy.status());
  context_.Compute(
      copy->size(),
      [from = call->input, to = *copy] { std::copy_n(from.data(), from.size(), to.data()); },
      [this, call, copy = *copy] {
        holdings_.worker_state = {call->tensor, copy.Lend()};
        context_.calls().Answer(*call);
      });
}

}  // namespace gradkv
