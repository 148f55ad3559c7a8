#include "server/protocol/elastic/step_requests.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "server/batches/dealing.h"
#include "server/protocol/checkpoints/contents.h"
#include "server/protocol/wording.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

// A worker that misses a commit no longer has the others' state.
void StepOut(Hand& hand, bool benched) {
  hand.worker.set_stepping(false);
  hand.worker.set_informed(false);
  hand.worker.set_benched(benched);
  hand.fresh = true;
}

void PutState(const Field& state, v1::Reply& reply) {
  *reply.add_tensors() = ToProto(state.spec);
  reply.set_data(state.data);
}

// As few as the cap allows, and as even as they can be.
void CutIntoMicroBatches(int64_t cap, v1::Step& step) {
  const int64_t samples = step.batch().indices_size();
  const int64_t count = samples == 0 ? 0 : cap == 0 ? 1 : (samples - 1) / cap + 1;
  for (int64_t i = 0; i < count; ++i) step.add_micro_batches((samples + count - 1 - i) / count);
}

}  // namespace

void StepRequests::Ask(const CallPtr& call, Hand& hand) {
  if (hand.step != Hand::Step::kNone || !asking_.emplace(call->rank, call).second) {
    return context_.calls().Refuse(
        *call, absl::FailedPreconditionError("this worker's previous step has had no commit"));
  }
  hand.asked_with = call->id;
  // Only a worker that steps is held up by others that do not come.
  if (context_.view().worker(call->rank).stepping() && !headcount_.paused()) {
    call->round = {peer::Header::SPACE_STEP, call->name, 0,
                   static_cast<uint64_t>(StepsDone(*holdings_.progress, call->name))};
  }
  changed_ = true;
}

void StepRequests::SupplyState(const CallPtr& call, Hand& hand) {
  if (hand.step != Hand::Step::kNone) {
    return context_.calls().Refuse(*call, absl::FailedPreconditionError("a step is open"));
  }
  // The view may have changed since the state was asked for.
  const bool leads = call->rank == Rank{0} && hand.worker.stepping() && between_steps();
  if (!leads || (holdings_.progress->has_state() && !hand.worker.informed())) {
    return context_.calls().Answer(*call);
  }
  hand.worker.set_informed(true);
  leader_.SupplyState(call);
}

void StepRequests::Cancel(Rank rank) {
  if (const auto entry = asking_.extract(rank); !entry.empty()) {
    context_.calls().Refuse(*entry.mapped(), absl::CancelledError("the worker is going"));
  }
}

void StepRequests::GiveUp(Call& call) {
  asking_.erase(call.rank);
  if (Hand* hand = crew_.Find(call.session);
      hand != nullptr && !context_.view().worker(call.rank).stepping()) {
    StepOut(*hand, /*benched=*/false);
  }
  const std::string why =
      headcount_.paused() ? absl::StrCat("it has had ", headcount_.stepping + headcount_.benched,
                                         " of its min_workers, ", headcount_.needed, ",")
                          : std::string("its leader has taken no step of this name");
  context_.calls().Refuse(
      call, absl::DeadlineExceededError(absl::StrCat("the job cannot deal a step: ", why, " for ",
                                                     InSeconds(call.timeout))));
}

void StepRequests::OnOpening(HostId from, const peer::Opening& opening) {
  const auto fits = [this](const peer::GlobalBatch& batch) {
    return batch.sizes_size() == headcount_.stepping;
  };
  if (from != HostId{0} || opening.batches().empty() ||
      !std::ranges::all_of(opening.batches(), fits)) {
    return context_.FailOnMalformed(from, "step");
  }
  if (!opening_) opening_ = opening;
  changed_ = true;
}

void StepRequests::OnApplied() {
  opening_.reset();
  state_.reset();
  fetching_state_ = false;
  changed_ = true;
}

bool StepRequests::Advance() {
  if (!std::exchange(changed_, false)) return false;
  std::erase_if(asking_, [this](const auto& entry) {
    Call& call = *entry.second;
    Hand* hand = crew_.Find(call.session);
    const absl::Status status = hand != nullptr ? Consider(call, *hand) : absl::OkStatus();
    if (!status.ok()) {
      call.round.reset();
      context_.calls().Refuse(call, status);
    }
    return context_.calls().Find(call.id) == nullptr;
  });
  return true;
}

absl::Status StepRequests::Consider(Call& call, Hand& hand) {
  const v1::NextStep& request = call.next_step;
  const bool seated_to_step = context_.view().worker(call.rank).stepping();
  if (seated_to_step && !hand.worker.stepping()) return absl::OkStatus();  // The view is ending.
  GRADKV_ASSIGN_OR_RETURN(const Plan plan,
                          PlanOfRest(request, *holdings_.progress, headcount_.stepping));
  using Answer = StepLeader::Answer;
  const Answer answer = seated_to_step && call.rank == Rank{0} && !opening_
                            ? leader_.Advance(call, hand, plan)
                        : StepsLeft(plan, 0) == 0 ? Answer::kOver
                                                  : Answer::kNotYet;
  if (answer != Answer::kNotYet) {
    // A joiner that finds its loop over may never come to the one that the others are in.
    if (!seated_to_step || (answer == Answer::kOver && !hand.worker.informed())) {
      StepOut(hand, /*benched=*/false);
    }
    v1::Reply reply = NewReply(call, hand);
    // A job that was restored at the very end of the loop must still yield what it has trained.
    if (const std::optional<Field>& state = holdings_.worker_state;
        state && answer == Answer::kOver && call.rank == Rank{0} && !hand.worker.informed() &&
        plan.proto.start().epoch() == plan.proto.end_epoch() && plan.proto.start().left().empty()) {
      PutState(*state, reply);
      reply.mutable_step()->set_leader(true);
    }
    answer == Answer::kOver ? reply.mutable_step()->set_over(true)
                            : reply.mutable_step()->set_state_wanted(true);
    context_.calls().Answer(call, std::move(reply));
    return absl::OkStatus();
  }
  if (!seated_to_step) return ConsiderOutsider(call, hand);
  if (!opening_) return absl::OkStatus();
  if (!IsSameLoop(request, opening_->request())) {
    StepOut(hand, /*benched=*/true);
    return absl::OkStatus();
  }
  const absl::Status same = CheckSameSteps(request, opening_->request());
  same.ok() ? DealTo(call, hand) : StepOut(hand, /*benched=*/false);
  return same;
}

// It is let in when the next step is likely to be one that it asks for. If not it is benched, which
// costs the others that step, so from then on it waits until it sees one.
absl::Status StepRequests::ConsiderOutsider(const Call& call, Hand& hand) const {
  const peer::Progress& progress = *holdings_.progress;
  const v1::NextStep& latest = opening_ ? opening_->request() : progress.latest();
  const bool same_loop = IsSameLoop(latest, call.next_step);
  if (const absl::StatusOr<Plan> rest = PlanOfRest(latest, progress, 1);
      same_loop && rest.ok() && StepsLeft(*rest, 0) > 0) {
    const absl::Status same = CheckSameSteps(call.next_step, latest);
    if (!same.ok()) StepOut(hand, /*benched=*/false);
    GRADKV_RETURN_IF_ERROR(same);
  }
  const bool likely = same_loop || headcount_.paused() || latest.name().empty();
  if (headcount_.stepping == 0 || (opening_ && same_loop) || (likely && !hand.worker.benched())) {
    hand.worker.set_stepping(true);
    hand.worker.set_benched(false);
  }
  return absl::OkStatus();
}

void StepRequests::DealTo(Call& call, Hand& hand) {
  const bool gets_state = opening_->worker_state() && !hand.worker.informed();
  if (gets_state && !state_) return FetchState();
  // What it set on its way here is older than what the job has.
  if (hand.fresh && call.rank != Rank{0}) hand.optimizers.clear();
  hand.worker.set_informed(true);
  hand.step = Hand::Step::kOpen;

  v1::Reply reply = NewReply(call, hand);
  v1::Step& step = *reply.mutable_step();
  step.set_number(opening_->number());
  step.set_fresh(std::exchange(hand.fresh, false));
  for (const peer::GlobalBatch& batch : opening_->batches()) {
    *(step.has_batch() ? step.add_ahead() : step.mutable_batch()) =
        SliceForRank(batch, Number(call.rank), /*whole=*/false);
  }
  CutIntoMicroBatches(call.next_step.max_batch(), step);
  if (gets_state) PutState(*state_, reply);
  context_.calls().Answer(call, std::move(reply));
}

void StepRequests::FetchState() {
  if (std::exchange(fetching_state_, true)) return;
  Letter letter;
  *letter.errand().mutable_take_over() = WorkerStateEntry();
  core_.keys.errands().Ask(
      HostId{0}, {}, std::move(letter), 0, [this](const absl::StatusOr<Letter>& result) {
        absl::StatusOr<Fields> fields = result.ok() ? result->ToFields() : result.status();
        if (!fields.ok()) return context_.Fail(WithContext("the workers' state", fields.status()));
        state_ = (*fields)["value"];
        changed_ = true;
      });
}

v1::Reply StepRequests::NewReply(const Call& call, const Hand& hand) {
  v1::Reply reply;
  v1::Step& step = *reply.mutable_step();
  step.set_rank(Number(call.rank));
  step.set_world_size(std::max(headcount_.stepping, Number(call.rank) + 1));
  if (call.rank != Rank{0}) return reply;
  step.set_leader(hand.worker.informed() || !holdings_.progress->has_state());
  step.set_warning(std::exchange(holdings_.warning, {}));
  return reply;
}

}  // namespace gradkv
