#include "server/protocol/elastic/steps.h"

#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "server/protocol/reading.h"

namespace gradkv {
namespace {

absl::Cord ZeroBytes(size_t size) {
  static constexpr std::array<char, size_t{64} << 10> kZeros{};
  const absl::Cord block =
      absl::MakeCordFromExternal(std::string_view(kZeros.data(), kZeros.size()), [] {});
  absl::Cord zeros;
  while (zeros.size() < size) zeros.Append(block.Subcord(0, size - zeros.size()));
  return zeros;
}

bool IsSync(const StoredKey* key) { return key != nullptr && key->rule().mode == Mode::kSync; }

bool BelongsToStep(const Call& call, const StoredKey* key) {
  return call.verb == Verb::kCommit || call.verb == Verb::kAllReduce ||
         call.verb == Verb::kBarrier ||
         (IsSync(key) && (call.verb == Verb::kPush || call.verb == Verb::kPushRows));
}

// Empty if an elastic job has the call.
std::string_view WhyNotElastic(const Call& call, const StoredKey* key) {
  if (call.is_checkpoint()) return "give `checkpoint` to connect";
  if (call.is_about_batches()) return "use steps";
  if (call.verb == Verb::kBroadcast || call.verb == Verb::kGather)
    return "its ranks do not last; use all_reduce in a step";
  if (call.verb == Verb::kDelete || (call.verb == Verb::kDeleteRows && IsSync(key)))
    return "a step cannot undo it";
  if (call.verb == Verb::kPushPull && IsSync(key)) return "push, commit, and then pull";
  return "";
}

}  // namespace

bool Steps::Take(const CallPtr& call, Hand& hand) {
  absl::StatusOr<std::shared_ptr<StoredKey>> found = nullptr;
  if (call->space() == peer::Header::SPACE_KEY && call->verb != Verb::kInit)
    found = FindKey(core_.store, *call);
  StoredKey* key = found.ok() ? found->get() : nullptr;
  if (const absl::Status allowed = found.ok() ? CheckAllowed(*call, hand, key) : found.status();
      !allowed.ok()) {
    context_.calls().Refuse(*call, allowed);
  } else if (call->verb == Verb::kNextStep) {
    requests_.Ask(call, hand);
  } else if (call->verb == Verb::kSupplyState) {
    requests_.SupplyState(call, hand);
  } else if (call->verb == Verb::kSetOptimizer && IsSync(key)) {
    SetOptimizer(*call, hand, *key);
  } else if (BelongsToStep(*call, key) && hand.step == Hand::Step::kFailed) {
    AnswerEmptily(*call, hand);
  } else if (call->verb == Verb::kCommit) {
    EndPart(call);
  } else if (BelongsToStep(*call, key) && key != nullptr) {
    sums_.Add(call, *key);
  } else {
    return false;
  }
  return true;
}

absl::Status Steps::CheckAllowed(const Call& call, const Hand& hand, const StoredKey* key) const {
  if (const std::string_view why = WhyNotElastic(call, key); !why.empty()) {
    return absl::FailedPreconditionError(absl::StrCat("an elastic job has no such call: ", why));
  }
  if (key != nullptr && !key->custody().confirmed()) {
    return absl::NotFoundError("the key is only being created; init it first");
  }
  if (hand.worker.vacant() && (call.changes_state() || call.is_about_steps())) {
    return absl::FailedPreconditionError("this worker has left the job, and can only pull");
  }
  const bool in_step = hand.step != Hand::Step::kNone && call.id > hand.asked_with;
  if (BelongsToStep(call, key)) {
    if (call.retry_id != 0)
      return absl::InvalidArgumentError("only an asynchronous key takes a retry id");
    if (in_step) return absl::OkStatus();
    return absl::FailedPreconditionError(
        "in an elastic job this belongs to a step, and none is open");
  }
  if (in_step && key != nullptr && call.is_round()) {
    return absl::FailedPreconditionError(
        "an asynchronous key cannot change in a step, which may come again; do it after the "
        "commit");
  }
  if (in_step && call.verb == Verb::kPull && sums_.HasPushed(call.rank, call.name)) {
    return absl::FailedPreconditionError(
        "the key was pushed in this step, and changes at its commit");
  }
  return absl::OkStatus();
}

void Steps::AnswerEmptily(Call& call, Hand& hand) {
  v1::Reply reply;
  if (call.verb == Verb::kCommit) {
    hand.step = Hand::Step::kNone;
    reply.mutable_outcome();
  } else if (call.verb == Verb::kAllReduce) {
    *reply.add_tensors() = ToProto(call.tensor);
    reply.set_data(ZeroBytes(call.tensor.bytes()));
  }
  context_.calls().Answer(call, std::move(reply));
}

void Steps::SetOptimizer(Call& call, Hand& hand, StoredKey& key) {
  const absl::Status room = key.MakeRoomFor(*call.optimizer);
  if (!room.ok()) return context_.calls().Refuse(call, room);
  hand.optimizers.insert_or_assign(call.name, *call.optimizer);
  context_.calls().Answer(call);
}

// An abandoning call is answered in the next view, like all commits of a step that has failed.
void Steps::EndPart(const CallPtr& call) {
  abandoned_ |= call->abandon;
  if (call->abandon) return;
  const peer::Opening& opening = *requests_.opening();
  call->name = opening.request().name();
  call->round = {peer::Header::SPACE_STEP, call->name, 0, static_cast<uint64_t>(opening.number())};
  commits_.push_back(call);
  context_.departures().MarkLeft(call->rank);
  core_.collectives.OnLocalRankLeft();
}

bool Steps::Advance(bool may_be_ready) {
  if (applying_) return false;
  if (requests_.Advance() || exchange_.cutoffs().Advance()) return true;
  if (requests_.opening() && !exchange_.begun() &&
      context_.departures().PresentOn(context_.self()) == 0) {
    BeginExchange();
  } else if (!ready_ && may_be_ready && exchange_.complete()) {
    ready_ = true;
    peer::Message message = context_.NewMessage();
    message.mutable_ready();
    SendToHubOrAll(context_, message);
  } else if (ready_hosts_.complete()) {
    Commit();
  } else {
    return false;
  }
  return true;
}

void Steps::BeginExchange() {
  std::ranges::sort(commits_, {}, [](const CallPtr& call) { return call->rank; });
  std::map<std::string, Optimizer> optimizers;
  for (const CallPtr& call : commits_) {
    if (const Hand* hand = crew_.Find(call->session))
      optimizers.insert(hand->optimizers.begin(), hand->optimizers.end());
  }
  exchange_.Begin(optimizers);
}

void Steps::Commit() {
  ++holdings_.committed;
  CountCommit(*requests_.opening(), *holdings_.progress);
  holdings_.worker_state.reset();
  holdings_.has_stepped |= !commits_.empty();
  ready_ = false;
  applying_ = true;
  ApplyStep(core_, exchange_.Take(), [this](v1::StepOutcome outcome) {
    core_.memory.residuals().CopyTo(holdings_.residuals,
                                    [this, outcome = std::move(outcome)] { OnApplied(outcome); });
  });
}

void Steps::OnApplied(const v1::StepOutcome& outcome) {
  applying_ = false;
  ready_hosts_.Reset();
  context_.FinishStep();
  core_.collectives.RestartRounds();
  requests_.OnApplied();
  v1::Reply reply;
  *reply.mutable_outcome() = outcome;
  for (const CallPtr& call : std::exchange(commits_, {})) {
    if (Hand* hand = crew_.Find(call->session)) {
      hand->step = Hand::Step::kNone;
      hand->optimizers.clear();
    }
    context_.calls().Answer(*call, reply);
  }
}

}  // namespace gradkv
