#include "server/protocol/key_creation.h"

#include <algorithm>
#include <memory>

#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "server/protocol/reading.h"
#include "server/protocol/wording.h"

namespace gradkv {

KeyCreation::KeyCreation(Context& context, const Store& store, Exchanges& exchanges,
                         RoundMemory& memory, KeyRounds& rounds)
    : context_(context), store_(store), exchanges_(exchanges), memory_(memory), rounds_(rounds) {
  for (const auto& [name, key] : store) {
    last_generation_ = std::max(last_generation_, key->generation());
  }
}

void KeyCreation::Init(const CallPtr& call) {
  if (store_.contains(call->name)) return Check(*call);
  if (const auto found = owed_.find(call->name); found != owed_.end()) {
    const auto owed = std::ranges::find_if(found->second, [&call](const OwedRefusal& owed) {
      return owed.rank == call->rank && owed.definition == Definition{call->tensor, call->rule};
    });
    if (owed != found->second.end()) {
      context_.calls().Refuse(*call, owed->status);
      found->second.erase(owed);
      return;
    }
  }
  waiting_[call->name].push_back(call);
  Advance(call->name);
}

void KeyCreation::Check(Call& call) {
  const absl::StatusOr<std::shared_ptr<StoredKey>> key = FindKey(store_, call);
  if (!key.ok()) return context_.calls().Refuse(call, key.status());
  if (const UpdateRule& rule = (*key)->rule(); rule != call.rule) {
    return context_.calls().Refuse(
        call, absl::InvalidArgumentError(absl::StrCat("the key's rule is (", rule.ToString(),
                                                      "), not (", call.rule.ToString(), ")")));
  }
  v1::Reply reply;
  reply.set_round((*key)->next_round() - 1);
  context_.calls().Answer(call, std::move(reply));
}

void KeyCreation::Advance(const std::string& name) {
  const auto found = waiting_.find(name);
  const std::optional<Rank> supplier = context_.departures().LowestPresent();
  std::erase_if(found->second, [&](const CallPtr& call) {
    if (call->rank == supplier) {
      Propose(call);
    } else if (supplier && context_.departures().closed(*supplier)) {
      // It closed after its calls were answered, so any key that it made is here already.
      context_.calls().Refuse(
          *call, absl::AbortedError(
                     absl::StrCat(context_.view().Describe(*supplier),
                                  ", whose value a new key takes, closed without its init")));
    } else {
      return false;
    }
    return true;
  });
  if (found->second.empty()) waiting_.erase(found);
}

void KeyCreation::OnDeparture() {
  for (auto entry = waiting_.begin(); entry != waiting_.end();) Advance((entry++)->first);
}

void KeyCreation::GiveUp(Call& call) {
  const auto found = waiting_.find(call.name);
  std::erase_if(found->second, [&call](const CallPtr& other) { return other.get() == &call; });
  if (found->second.empty()) waiting_.erase(found);
  const Rank supplier = context_.departures().LowestPresent().value_or(call.rank);
  context_.calls().Refuse(
      call, absl::DeadlineExceededError(
                absl::StrCat("no init from ", context_.view().Describe(supplier), " in ",
                             InSeconds(call.timeout), "; a new key takes that rank's value")));
}

void KeyCreation::Propose(const CallPtr& call) {
  const RoundId id{peer::Header::SPACE_KEY, call->name, ++last_generation_};
  call->round = id;
  ballots_[id] = {call, context_.view().hosts().size()};
  peer::Message message = context_.NewMessage(id);
  *message.mutable_proposal()->mutable_tensor() = ToProto(call->tensor);
  *message.mutable_proposal()->mutable_rule() = ToProto(call->rule);
  context_.Send(context_.view().hosts(), message);
}

void KeyCreation::OnProposal(HostId from, const peer::Message& message) {
  const absl::StatusOr<TensorSpec> tensor = FromProto(message.proposal().tensor());
  if (!tensor.ok()) return context_.FailOnMalformed(from, "proposal");
  const absl::StatusOr<UpdateRule> rule = FromProto(message.proposal().rule(), tensor->dtype);
  if (!rule.ok()) return context_.FailOnMalformed(from, "proposal");

  const RoundId id = RoundId::Of(message.header());
  last_generation_ = std::max(last_generation_, id.generation);
  Offer& offer = offers_[id] = {.definition = {*tensor, *rule}, .proposer = from};
  // If the name is still taken, its deletion is complete on the proposer's host and about to be
  // here.
  if (!store_.contains(id.name)) Vote(id, offer);
}

void KeyCreation::OnDeleted(const std::string& name) {
  for (auto entry = offers_.lower_bound({peer::Header::SPACE_KEY, name});
       entry != offers_.end() && entry->first.name == name; ++entry) {
    if (!entry->second.voted) Vote(entry->first, entry->second);
  }
}

void KeyCreation::Vote(const RoundId& id, Offer& offer) {
  const TensorSpec& tensor = offer.definition.tensor;
  absl::Status status;
  if (!context_.local_ranks().empty()) {
    status = context_.budget().Grow(offer.value, StoredKey::Footprint(tensor));
  }
  if (status.ok()) status = memory_.Cover(id, tensor.bytes());
  offer.voted = true;
  peer::Message message = context_.NewMessage(id);
  *message.mutable_vote()->mutable_refusal() = ToProto(status);
  context_.Send(offer.proposer, std::move(message));
}

void KeyCreation::OnVote(HostId from, const peer::Message& message) {
  const auto found = ballots_.find(RoundId::Of(message.header()));
  if (found == ballots_.end()) return context_.FailOnMalformed(from, "vote");
  Ballot& ballot = found->second;
  ballot.refusal.Update(FromProto(message.vote().refusal()));
  if (--ballot.votes_missing > 0) return;
  peer::Message decision = context_.NewMessage(found->first);
  *decision.mutable_decision()->mutable_refusal() = ToProto(ballot.refusal);
  context_.Send(context_.view().hosts(), decision);
}

void KeyCreation::OnDecision(HostId from, const peer::Message& message) {
  const RoundId id = RoundId::Of(message.header());
  auto offer = offers_.extract(id);
  if (offer.empty() || !offer.mapped().voted) return context_.FailOnMalformed(from, "decision");
  if (const absl::Status refusal = FromProto(message.decision().refusal()); !refusal.ok()) {
    memory_.Release(id);
    Refuse(id, offer.mapped().definition, refusal);
  } else if (!context_.local_ranks().empty()) {
    Spread(id, std::move(offer.mapped()));
  }
}

void KeyCreation::Refuse(const RoundId& id, const Definition& definition,
                         const absl::Status& refusal) {
  std::optional<Rank> supplier;
  if (const auto ballot = ballots_.extract(id); !ballot.empty()) {
    Call& call = *ballot.mapped().call;
    supplier = call.rank;
    call.round.reset();
    context_.calls().Refuse(call, refusal);
  }
  if (store_.contains(id.name)) return;  // A second attempt has overtaken this news.
  for (const Rank rank : context_.local_ranks()) {
    if (rank != supplier) owed_[id.name].push_back({rank, definition, refusal});
  }
  if (const auto waiting = waiting_.extract(id.name); !waiting.empty()) {
    for (const CallPtr& call : waiting.mapped()) Init(call);
  }
}

void KeyCreation::Spread(const RoundId& id, Offer offer) {
  auto key = std::make_shared<StoredKey>(offer.definition.tensor, offer.definition.rule,
                                         id.generation, std::move(offer.value));
  ExchangePlan plan{.id = id,
                    .signature = {peer::OPERATION_INIT, key->spec()},
                    .witness = context_.local_ranks().front(),
                    .key = key};
  CallPtr supplier;
  if (const auto ballot = ballots_.extract(id); !ballot.empty()) {
    supplier = ballot.mapped().call;
    plan.inputs.push_back({context_.view().PlaceOnHost(supplier->rank), supplier->input, 1});
  }
  exchanges_.Begin(std::move(plan), [this, id, key, supplier](const ExchangeOutcome&) {
    Publish(id, key, supplier);
  });
}

void KeyCreation::Publish(const RoundId& id, std::shared_ptr<StoredKey> key, CallPtr supplier) {
  key->FinishRound();
  rounds_.Adopt(id.name, std::move(key));
  owed_.erase(id.name);
  if (const auto waiting = waiting_.extract(id.name); !waiting.empty()) {
    for (const CallPtr& call : waiting.mapped()) Check(*call);
  }
  exchanges_.Begin({.id = id.SecondStage(),
                    .signature = {peer::OPERATION_INIT},
                    .witness = context_.local_ranks().front()},
                   [this, supplier = std::move(supplier)](const ExchangeOutcome&) {
                     if (supplier) context_.calls().Answer(*supplier);
                   });
}

}  // namespace gradkv
