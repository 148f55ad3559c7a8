#include "server/protocol/key_rounds.h"

#include "server/protocol/reading.h"

namespace gradkv {
namespace {

bool IsOnRows(peer::Operation operation) {
  return operation == peer::OPERATION_PUSH_ROWS || operation == peer::OPERATION_DELETE_ROWS;
}

}  // namespace

void KeyRounds::Adopt(const std::string& name, std::shared_ptr<StoredKey> key) {
  if (const std::optional<RoundId> old = CurrentRound(name)) {
    exchanges_.Abandon(*old);
    rounds_.erase(name);
    next_optimizers_.erase(name);
  }
  store_[name] = std::move(key);
  if (passive()) BeginIfReady(name);
}

void KeyRounds::Contribute(const CallPtr& call, const StoredKey& key) {
  call->rule = {.reduce = key.rule().reduce, .compression = key.rule().compression};
  call->round = CurrentRound(call->name);
  if (call->verb != Verb::kDelete && call->verb != Verb::kDeleteRows) {
    if (auto next = NextOptimizer(call->name, call->rank)) {
      next_optimizers_[call->name].erase(call->rank);
      if (next != key.optimizer()) call->optimizer = next;
    }
  }
  rounds_[call->name].muster.Add(context_, call);
  BeginIfReady(call->name);
}

void KeyRounds::Pull(const CallPtr& call, const StoredKey& key) {
  if (HasArrived(call->name, call->rank) || !key.value()->readable()) {
    call->round = CurrentRound(call->name);
    rounds_[call->name].pulls.push_back(call);
  } else {
    context_.calls().Answer(*call, Read(store_, *call));
  }
}

void KeyRounds::SetOptimizer(Call& call, StoredKey& key) {
  const absl::Status room = key.MakeRoomFor(*call.optimizer);
  if (!room.ok()) return context_.calls().Refuse(call, room);
  next_optimizers_[call.name][call.rank] = *call.optimizer;
  context_.calls().Answer(call);
}

std::optional<Optimizer> KeyRounds::NextOptimizer(const std::string& name, Rank rank) const {
  const auto found = next_optimizers_.find(name);
  if (found == next_optimizers_.end() || !found->second.contains(rank)) return std::nullopt;
  return found->second.at(rank);
}

void KeyRounds::OnLocalRankLeft() {
  for (const auto& [name, key] : store_) {
    if (passive() || rounds_.contains(name)) BeginIfReady(name);
  }
}

std::optional<RoundId> KeyRounds::CurrentRound(const std::string& name) const {
  const auto found = store_.find(name);
  if (found == store_.end()) return std::nullopt;
  return RoundId{peer::Header::SPACE_KEY, name, found->second->generation(),
                 found->second->next_round()};
}

bool KeyRounds::HasArrived(const std::string& name, Rank rank) const {
  const auto found = rounds_.find(name);
  return found != rounds_.end() && found->second.muster.Has(rank);
}

void KeyRounds::BeginIfReady(const std::string& name) {
  Muster& muster = rounds_[name].muster;
  if (!muster.Begin(context_)) return;
  const std::shared_ptr<StoredKey>& key = store_.at(name);
  ExchangePlan plan = passive() ? PassivePlan(name) : muster.Plan(context_.view());
  if (key->definition().replicated()) plan.key = key;
  if (IsOnRows(plan.signature.operation)) tables_.Send(plan.id, *key, muster.calls());
  auto done = [this, id = plan.id, passive = plan.passive](const ExchangeOutcome& outcome) {
    OnExchanged(id, passive, outcome);
  };
  exchanges_.Begin(std::move(plan), std::move(done));
}

ExchangePlan KeyRounds::PassivePlan(const std::string& name) const {
  ExchangePlan plan{
      .id = *CurrentRound(name), .witness = context_.local_ranks().front(), .passive = true};
  if (const StoredKey& key = *store_.at(name); key.definition().replicated()) {
    plan.signature = {.operation = peer::OPERATION_PUSH,
                      .tensor = key.spec(),
                      .reduce = key.rule().reduce,
                      .compression = key.rule().compression};
  }
  return plan;
}

void KeyRounds::OnExchanged(const RoundId& id, bool passive, const ExchangeOutcome& outcome) {
  if (!IsOnRows(outcome.operation)) return Finish(id, outcome);
  const std::shared_ptr<StoredKey>& key = store_.at(id.name);
  if (key->table() == nullptr) return context_.FailOnMalformed(context_.self(), "total");
  if (passive) tables_.Send(id, *key, {});
  tables_.OnAgreed(id, key, outcome, [this, id, outcome] { Finish(id, outcome); });
}

void KeyRounds::Finish(const RoundId& id, const ExchangeOutcome& outcome) {
  const Round round = std::move(rounds_.extract(id.name).mapped());
  const bool deleted = outcome.operation == peer::OPERATION_DELETE;
  ++completed_;
  deleted ? Remove(id) : store_.at(id.name)->FinishRound();
  for (const CallPtr& call : round.muster.calls()) {
    v1::Reply reply = RoundReply(*call, outcome.weight);
    if (outcome.verdict) {
      reply.set_grad_norm(outcome.verdict->norm);
      reply.set_skipped(outcome.verdict->skipped);
    }
    context_.calls().Answer(*call, std::move(reply));
  }
  for (const CallPtr& pull : round.pulls) context_.calls().Answer(*pull, Read(store_, *pull));
  finished_(id.name);
  if (!deleted && passive()) BeginIfReady(id.name);
}

void KeyRounds::Remove(const RoundId& id) {
  store_.erase(id.name);
  next_optimizers_.erase(id.name);
  memory_.Release(id);
  if (context_.self() != HostId{0}) return;
  peer::Message message = context_.NewMessage(id);
  message.mutable_forget();
  context_.Send(context_.view().hosts(), message);
}

}  // namespace gradkv
