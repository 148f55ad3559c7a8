#include "server/protocol/key_rounds.h"

#include "server/protocol/reading.h"

namespace gradkv {

void KeyRounds::Adopt(const std::string& name, std::shared_ptr<StoredKey> key) {
  store_[name] = std::move(key);
  if (passive()) BeginIfReady(name);
}

void KeyRounds::Contribute(const CallPtr& call) {
  const absl::StatusOr<std::shared_ptr<StoredKey>> key = FindKey(store_, *call);
  if (!key.ok()) return context_.calls().Refuse(*call, key.status());
  call->rule = (*key)->rule();
  call->round = CurrentRound(call->name);
  rounds_[call->name].muster.Add(context_, call);
  BeginIfReady(call->name);
}

void KeyRounds::Pull(const CallPtr& call) {
  const absl::StatusOr<std::shared_ptr<StoredKey>> key = FindKey(store_, *call);
  if (key.ok() && (HasArrived(call->name, call->rank) || !(*key)->readable())) {
    call->round = CurrentRound(call->name);
    rounds_[call->name].pulls.push_back(call);
  } else {
    context_.calls().Answer(*call, Read(store_, *call));
  }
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
  ExchangePlan plan =
      passive() ? ExchangePlan{.id = {peer::Header::SPACE_KEY, name, key->generation(),
                                      key->next_round()},
                               .signature = {peer::OPERATION_PUSH, key->spec(), key->rule().reduce},
                               .witness = context_.local_ranks().front(),
                               .passive = true}
                : muster.Plan(context_.view());
  plan.key = key;
  RoundId id = plan.id;
  exchanges_.Begin(std::move(plan), [this, id = std::move(id)](const ExchangeOutcome& outcome) {
    Finish(id, outcome);
  });
}

void KeyRounds::Finish(const RoundId& id, const ExchangeOutcome& outcome) {
  const Round round = std::move(rounds_.extract(id.name).mapped());
  const bool deleted = outcome.operation == peer::OPERATION_DELETE;
  ++completed_;
  if (deleted) {
    store_.erase(id.name);
    memory_.Release(id);
  } else {
    store_.at(id.name)->FinishRound();
  }
  for (const CallPtr& call : round.muster.calls()) {
    context_.calls().Answer(*call, RoundReply(*call, outcome.weight));
  }
  for (const CallPtr& pull : round.pulls) context_.calls().Answer(*pull, Read(store_, *pull));

  if (!deleted) {
    if (passive()) BeginIfReady(id.name);
    return;
  }
  if (context_.self() == HostId{0}) {
    peer::Message message = context_.NewMessage(id);
    message.mutable_forget();
    context_.Send(context_.view().hosts(), message);
  }
  deleted_(id.name);
}

}  // namespace gradkv
