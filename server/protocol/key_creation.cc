#include "server/protocol/key_creation.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "server/protocol/groups.h"
#include "server/protocol/reading.h"
#include "server/protocol/wording.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

// The entries of a name, in a map by RoundId.
auto Named(auto& map, const std::string& name) {
  return std::ranges::subrange(map.lower_bound({peer::Header::SPACE_KEY, name}),
                               map.upper_bound({peer::Header::SPACE_KEY, name, UINT64_MAX}));
}

absl::Status StillLoading() {
  return absl::UnavailableError("the job is loading a checkpoint; try again");
}

// An init may give the optimizer that the key was created with, or the one that it has now.
absl::Status CheckSameRule(const StoredKey& key, const Call& call) {
  UpdateRule now = key.rule();
  now.optimizer = key.optimizer();
  if (call.rule != key.rule() && call.rule != now) {
    return absl::InvalidArgumentError(absl::StrCat("the key's rule is (", key.rule().ToString(),
                                                   "), not (", call.rule.ToString(), ")"));
  }
  if (call.table == key.definition().table) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the table's rows start as ",
                                                 key.definition().table->ToString(), ", not ",
                                                 call.table->ToString()));
}

}  // namespace

KeyCreation::KeyCreation(Context& context, const Store& store, Exchanges& exchanges,
                         RoundMemory& memory, KeyRounds& rounds, const Directory& directory)
    : context_(context),
      store_(store),
      exchanges_(exchanges),
      memory_(memory),
      rounds_(rounds),
      directory_(directory) {
  for (const auto& [name, key] : store) NoteGeneration(key->generation());
}

void KeyCreation::Init(const CallPtr& call) {
  if (const auto found = store_.find(call->name); found != store_.end()) {
    return found->second->custody().confirmed() ? Check(*call)
                                                : waiting_[call->name].push_back(call);
  }
  if (const auto found = owed_.find(call->name); found != owed_.end()) {
    const auto owed = std::ranges::find_if(found->second, [&call](const OwedRefusal& owed) {
      return owed.rank == call->rank && owed.definition == call->definition();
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
  const absl::Status status = key.ok() ? CheckSameRule(**key, call) : key.status();
  if (!status.ok()) return context_.calls().Refuse(call, status);
  v1::Reply reply;
  reply.set_round((*key)->next_round() - 1);
  context_.calls().Answer(call, std::move(reply));
}

void KeyCreation::Advance(const std::string& name) {
  const auto found = waiting_.find(name);
  const std::optional<Rank> supplier = context_.departures().Supplier();
  std::erase_if(found->second, [&](const CallPtr& call) {
    if (call->by_reader() && frozen_) {
      context_.calls().Refuse(*call, StillLoading());
    } else if (call->rank == supplier || call->by_reader()) {
      if (IsProposed(name)) return false;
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

bool KeyCreation::IsProposed(const std::string& name) const {
  return !Named(ballots_, name).empty() || !Named(offers_, name).empty();
}

void KeyCreation::OnDeparture() {
  for (auto entry = waiting_.begin(); entry != waiting_.end();) Advance((entry++)->first);
}

void KeyCreation::GiveUp(Call& call) {
  const Rank supplier = context_.departures().Supplier().value_or(call.rank);
  if (call.by_reader() || call.rank == supplier) {
    call.deadline = absl::InfiniteFuture();  // It waits only for daemons.
    return;
  }
  const auto found = waiting_.find(call.name);
  std::erase_if(found->second, [&call](const CallPtr& other) { return other.get() == &call; });
  if (found->second.empty()) waiting_.erase(found);
  context_.calls().Refuse(
      call, absl::DeadlineExceededError(
                absl::StrCat("no init from ", context_.view().Describe(supplier), " in ",
                             InSeconds(call.timeout), "; a new key takes that rank's value")));
}

// No two hosts can make the same one.
uint64_t KeyCreation::NewGeneration() {
  const uint64_t hosts = context_.view().hosts().size();
  return last_generation_ = (last_generation_ / hosts + 1) * hosts + Number(context_.self());
}

void KeyCreation::NoteGeneration(uint64_t generation) {
  last_generation_ = std::max(last_generation_, generation);
}

absl::Status KeyCreation::Freeze(uint64_t generation) {
  NoteGeneration(generation);
  frozen_ = true;
  census_.reset();
  for (const auto& [id, offer] : offers_) {
    if (!offer.by_reader) continue;
    return absl::AbortedError(
        absl::StrCat("a client with no rank is creating ", Quote(id.name), "; try again"));
  }
  return absl::OkStatus();
}

void KeyCreation::Propose(const CallPtr& call) {
  const RoundId id{peer::Header::SPACE_KEY, call->name, NewGeneration()};
  if (!call->by_reader()) call->round = id;
  ballots_[id] = {call, context_.view().hosts().size()};
  peer::Message message = context_.NewMessage(id);
  call->definition().WriteTo(*message.mutable_proposal());
  message.mutable_proposal()->set_by_reader(call->by_reader());
  context_.Send(context_.view().hosts(), message);
}

void KeyCreation::OnProposal(HostId from, const peer::Message& message) {
  absl::StatusOr<KeyDefinition> definition = KeyDefinition::Parse(message.proposal());
  if (!definition.ok()) return context_.FailOnMalformed(from, "proposal");
  const RoundId id = RoundId::Of(message.header());
  NoteGeneration(id.generation);
  offers_[id] = {*std::move(definition), from, message.proposal().by_reader()};
  VoteOnWaiting(id.name);
}

void KeyCreation::VoteOnWaiting(const std::string& name) {
  // If the name is taken, its deletion is complete on the proposer's host and about to be here.
  const auto offers = Named(offers_, name);
  if (store_.contains(name) || offers.empty()) return;
  if (auto& [id, earliest] = offers.front(); !earliest.voted) Vote(id, earliest);
}

void KeyCreation::Vote(const RoundId& id, Offer& offer) {
  const absl::Status status = Prepare(id, offer);
  offer.voted = true;
  offer.accepted = status.ok();
  peer::Message message = context_.NewMessage(id);
  *message.mutable_vote()->mutable_refusal() = ToProto(status);
  context_.Send(offer.proposer, std::move(message));
}

absl::Status KeyCreation::Prepare(const RoundId& id, Offer& offer) {
  for (const auto& [other_id, other] : Named(offers_, id.name)) {
    if (other.voted) return absl::AlreadyExistsError("another caller is creating the key");
  }
  if (frozen_ && offer.by_reader) return StillLoading();
  GRADKV_RETURN_IF_ERROR(CheckGroup(offer));
  if (!context_.local_ranks().empty()) {
    GRADKV_RETURN_IF_ERROR(context_.budget().CheckKeys(store_.size() + offers_.size()));
    const PartSet parts = directory_.PartsOn(context_.self(), id.name, offer.definition);
    GRADKV_ASSIGN_OR_RETURN(
        offer.key, StoredKey::Create(offer.definition, id.generation, parts, context_.budget()));
  }
  return memory_.Cover(id, offer.definition);
}

absl::Status KeyCreation::CheckGroup(const Offer& offer) {
  const UpdateRule& rule = offer.definition.rule;
  if (!rule.group) return absl::OkStatus();
  if (offer.proposer != context_.self()) {
    census_.reset();
    return absl::OkStatus();
  }
  if (census_ && census_->Count(rule).ok()) return absl::OkStatus();
  census_.emplace();
  for (const auto& [name, key] : store_) census_->Count(key->rule()).IgnoreError();
  for (const auto& [id, other] : offers_) {
    if (other.accepted) census_->Count(other.definition.rule).IgnoreError();
  }
  return census_->Count(rule);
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
  const auto found = offers_.find(id);
  const absl::Status refusal = FromProto(message.decision().refusal());
  if (found == offers_.end() || !(refusal.ok() ? found->second.accepted : found->second.voted)) {
    return context_.FailOnMalformed(from, "decision");
  }
  if (refusal.ok() && found->second.key != nullptr) return Spread(id, found->second.key);
  Offer offer = std::move(offers_.extract(found).mapped());
  offer.key = nullptr;
  if (!refusal.ok()) memory_.Release(id);
  VoteOnWaiting(id.name);
  if (!refusal.ok()) Refuse(id, offer, refusal);
}

void KeyCreation::Refuse(const RoundId& id, const Offer& offer, const absl::Status& refusal) {
  const bool outvoted = absl::IsAlreadyExists(refusal);
  std::optional<Rank> supplier;
  if (const auto ballot = ballots_.extract(id); !ballot.empty()) {
    const CallPtr& call = ballot.mapped().call;
    supplier = call->rank;
    call->round.reset();
    outvoted ? Init(call) : context_.calls().Refuse(*call, refusal);
  }
  if (store_.contains(id.name)) return;  // A second attempt has overtaken this news.
  for (const Rank rank : context_.local_ranks()) {
    if (outvoted || offer.by_reader || rank == supplier) continue;
    owed_[id.name].push_back({rank, offer.definition, refusal});
  }
  if (const auto waiting = waiting_.extract(id.name); !waiting.empty()) {
    for (const CallPtr& call : waiting.mapped()) Init(call);
  }
}

void KeyCreation::Spread(const RoundId& id, const std::shared_ptr<StoredKey>& key) {
  ExchangePlan plan{.id = id,
                    .signature = {peer::OPERATION_INIT},
                    .witness = context_.local_ranks().front(),
                    .key = key->value() != nullptr ? key : nullptr};
  if (key->table() == nullptr) plan.signature.tensor = key->spec();
  CallPtr supplier;
  if (const auto ballot = ballots_.extract(id); !ballot.empty()) {
    supplier = ballot.mapped().call;
    const int worker = supplier->by_reader() ? 0 : context_.view().PlaceOnHost(supplier->rank);
    plan.inputs.push_back({worker, supplier->input, 1});
  }
  exchanges_.Begin(std::move(plan),
                   [this, id, supplier](const ExchangeOutcome&) { Publish(id, supplier); });
}

void KeyCreation::WhenSpread(const RoundId& key, Context::Then then) {
  offers_.at(key.Line()).waiting.push_back(std::move(then));
}

void KeyCreation::Publish(const RoundId& id, CallPtr supplier) {
  Offer offer = std::move(offers_.extract(id).mapped());
  offer.key->FinishRound();
  rounds_.Adopt(id.name, std::move(offer.key));
  owed_.erase(id.name);
  for (Context::Then& then : offer.waiting) std::move(then)();
  // An elastic job drops a key that a change of view finds only half spread.
  if (!context_.view().elastic()) Confirm(id.name);
  exchanges_.Begin({.id = id.SecondStage(),
                    .signature = {peer::OPERATION_INIT},
                    .witness = context_.local_ranks().front()},
                   [this, name = id.name, supplier = std::move(supplier)](const ExchangeOutcome&) {
                     if (context_.view().elastic()) Confirm(name);
                     if (supplier) context_.calls().Answer(*supplier);
                   });
}

void KeyCreation::Confirm(const std::string& name) {
  store_.at(name)->custody().Confirm();
  if (const auto waiting = waiting_.extract(name); !waiting.empty()) {
    for (const CallPtr& call : waiting.mapped()) Check(*call);
  }
}

}  // namespace gradkv
