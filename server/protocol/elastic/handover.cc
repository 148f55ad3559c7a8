#include "server/protocol/elastic/handover.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/convert.h"
#include "server/protocol/checkpoints/contents.h"
#include "server/protocol/wording.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

constexpr size_t kFetchesInFlight = 8;

peer::Handover StageMessage(peer::Handover::Stage stage) {
  peer::Handover message;
  message.set_stage(stage);
  return message;
}

}  // namespace

Handover::Handover(ProtocolCore& core, Holdings& holdings) : core_(core), holdings_(holdings) {}

void Handover::Announce(peer::Handover message) {
  stage_ = message.stage();
  working_ = false;
  peer::Message whole = context_.NewMessage();
  *whole.mutable_handover() = std::move(message);
  SendToHubOrAll(context_, whole);
}

void Handover::OnMessage(HostId from, const peer::Message& whole) {
  const peer::Handover& message = whole.handover();
  if (!peer::Handover::Stage_IsValid(message.stage()))
    return context_.FailOnMalformed(from, "handover");
  if (message.stage() == peer::Handover::STAGE_INVENTORY) {
    inventories_.OnMessage(from, whole);
  } else {
    if (message.has_progress()) MergeProgress(message.progress(), holdings_.progress);
    (message.stage() == peer::Handover::STAGE_FETCHED ? fetched_ : dropped_).Hear(from, whole);
  }
  Advance();
}

bool Handover::AllHaveReachedStage() const {
  if (stage_ == peer::Handover::STAGE_INVENTORY) return inventories_.complete();
  return (stage_ == peer::Handover::STAGE_FETCHED ? fetched_ : dropped_).complete();
}

// This host's own message is among those awaited, so each of its stages leads here again.
void Handover::Advance() {
  if (working_ || done() || !AllHaveReachedStage()) return;
  working_ = true;
  if (stage_ == peer::Handover::STAGE_DROPPED) {
    ++stage_;
  } else if (stage_ == peer::Handover::STAGE_FETCHED) {
    DropTheRest();
  } else if (!context_.view().proto().begun() && context_.self() == HostId{0}) {
    Restore();
  } else {
    context_.Fail(Plan(inventories_.Take()));
    FetchMore();
  }
}

void Handover::Restore() {
  const std::string& folder = context_.view().proto().elastic().checkpoint();
  auto restored = [this, &folder](absl::StatusOr<WorkersPlace> place) {
    if (absl::IsNotFound(place.status())) place = WorkersPlace();
    if (!place.ok()) {
      return context_.Fail(
          WithContext(absl::StrCat("its checkpoint ", Quote(folder), " on ",
                                   context_.view().host(context_.self()).daemon().host()),
                      place.status()));
    }
    peer::Handover message = StageMessage(peer::Handover::STAGE_FETCHED);
    peer::Progress& progress = *message.mutable_progress();
    for (const auto& [name, position] : place->positions) {
      peer::Progress::Loop& loop = (*progress.mutable_loops())[name];
      *loop.mutable_position() = position;
      loop.set_steps(place->steps[name]);
    }
    progress.set_has_state(place->state.has_value());
    holdings_.worker_state = std::move(place->state);
    Announce(std::move(message));
  };
  folder.empty() ? restored(WorkersPlace()) : Load(core_.keys.site(), folder, restored);
}

absl::Status Handover::Plan(const peer::Handover& all) {
  if (!context_.view().proto().begun()) return absl::OkStatus();
  if (!all.has_progress()) {
    return absl::DataLossError("it has lost all the daemons that had its keys");
  }
  for (const auto& [name, census] : TakeCensus(all)) {
    GRADKV_RETURN_IF_ERROR(WithContext("the key " + Quote(name), PlanKey(name, census)));
  }
  // Only together with the names of all keys, so that a host which is left alone misses them.
  if (!context_.view().host(context_.self()).leaving()) {
    MergeProgress(all.progress(), holdings_.progress);
  }
  // A leader that has the workers' state gives it anew when it is needed.
  if (all.has_worker_state_host() && context_.self() == HostId{0} &&
      !context_.view().worker(Rank{0}).informed() && !holdings_.worker_state) {
    fetches_.push_back({WorkerStateEntry(), 0, {1, HostId{all.worker_state_host()}}});
  }
  return absl::OkStatus();
}

std::map<std::string, Handover::Census> Handover::TakeCensus(const peer::Handover& all) const {
  // Each host asks the next after itself, so that several newcomers do not all ask the same one.
  const auto distance = [this](uint32_t host) { return host - Number(context_.self()); };
  std::map<std::string, Census> censuses;
  for (const peer::Handover::Key& key : all.keys()) {
    if (key.hosts().empty()) continue;
    const uint32_t nearest = std::ranges::min(key.hosts(), {}, distance);
    Census& census = censuses[key.record().key()];
    census.confirmed |= key.confirmed();
    // All must take the same record, for a set_optimizer may have reached only some.
    if (census.newest == nullptr || key.record().round() > census.newest->record().round())
      census.newest = &key;
    census.parts.resize(key.record().has_table() ? kShards : 1);
    for (int part = 0; part < std::min<int>(key.versions_size(), std::ssize(census.parts));
         ++part) {
      Source& best = census.parts[part];
      if (key.versions(part) > best.version ||
          (key.versions(part) == best.version && distance(nearest) < distance(Number(best.host)))) {
        best = {key.versions(part), HostId{nearest}};
      }
    }
  }
  return censuses;
}

absl::Status Handover::PlanKey(const std::string& name, const Census& census) {
  const v1::checkpoint::Key& record = census.newest->record();
  const RoundId id{peer::Header::SPACE_KEY, name, census.newest->generation()};
  core_.keys.creation().NoteGeneration(id.generation);
  if (std::ranges::count(census.parts, 0, &Source::version) > 0) {
    if (census.confirmed) {
      return absl::DataLossError("the hosts that had it and its backup were lost at the same time");
    }
    holdings_.store.erase(name);  // Its init is still pending, if its caller is alive.
    core_.memory.Release(id);
    return absl::OkStatus();
  }
  if (context_.view().host(context_.self()).leaving()) return absl::OkStatus();

  GRADKV_ASSIGN_OR_RETURN(const KeyDefinition definition, KeyDefinition::Parse(record));
  if (!holdings_.store.contains(name)) {
    GRADKV_RETURN_IF_ERROR(core_.memory.Cover(id, definition));
    GRADKV_ASSIGN_OR_RETURN(const std::shared_ptr<StoredKey> created,
                            StoredKey::Create(definition, id.generation, {}, context_.budget()));
    GRADKV_RETURN_IF_ERROR(created->Restore(record));
    holdings_.store[name] = created;
  }
  StoredKey& key = *holdings_.store.at(name);
  if (census.confirmed) key.custody().Confirm();
  GRADKV_ASSIGN_OR_RETURN(const std::optional<Optimizer> optimizer,
                          FromProto(record.optimizer(), definition.tensor.dtype));
  if (optimizer) GRADKV_RETURN_IF_ERROR(key.SetOptimizer(*optimizer));

  const PartSet wanted = directory_.PartsOn(context_.self(), name, definition);
  for (v1::checkpoint::Entry& entry : EntriesOf(name, definition)) {
    const Source& source = census.parts[entry.index()];
    if (wanted[entry.index()] && key.custody().versions()[entry.index()] != source.version) {
      fetches_.push_back({std::move(entry), id.generation, source});
    }
  }
  return absl::OkStatus();
}

void Handover::FetchMore() {
  for (; in_flight_ < kFetchesInFlight && !fetches_.empty(); ++in_flight_) {
    const Fetch fetch = std::move(fetches_.front());
    fetches_.pop_front();
    Letter letter;
    *letter.errand().mutable_take_over() = fetch.entry;
    core_.keys.errands().Ask(
        fetch.source.host, {peer::Header::SPACE_KEY, fetch.entry.name(), fetch.generation},
        std::move(letter), 0, [this, fetch](const absl::StatusOr<Letter>& result) {
          const absl::Status begun = result.ok() ? Install(fetch, *result) : result.status();
          if (!begun.ok()) OnFetched(fetch, begun);
        });
  }
  if (in_flight_ == 0) Announce(StageMessage(peer::Handover::STAGE_FETCHED));
}

void Handover::OnTakeOver(const Errands::Request& request) {
  Errands& errands = core_.keys.errands();
  const v1::checkpoint::Entry& entry = request.letter.errand().take_over();
  if (entry.kind() == v1::checkpoint::Entry::KIND_WORKER_STATE && holdings_.worker_state) {
    return errands.Reply(request, Letter::Of({{"value", *holdings_.worker_state}}));
  }
  const auto found = holdings_.store.find(request.id.name);
  if (found == holdings_.store.end() ||
      entry.index() >= found->second->custody().versions().size() ||
      found->second->custody().versions()[entry.index()] == 0) {
    return context_.FailOnMalformed(request.from, "errand");
  }
  const std::shared_ptr<StoredKey> key = found->second;
  const size_t part = entry.index();
  auto reply = [this, &errands, key, part, request](const Fields& fields) {
    Letter letter = Letter::Of(fields);
    peer::Result& result = *letter.parcel.mutable_result();
    *result.mutable_key() = key->ToRecord();
    for (const uint64_t id : key->custody().RetryIdsIn(part)) result.add_retry_ids(id);
    errands.Reply(request, std::move(letter));
    core_.keys.turns().End(*key);
  };
  core_.keys.turns().Take(*key, [this, key, part, reply] {
    if (key->table() == nullptr) return reply(key->value()->Export());
    context_.Produce(
        key->table()->size() * key->spec().bytes(),
        [table = key->table(), part] { return table->Export(part, /*state=*/true); }, reply);
  });
}

absl::Status Handover::Install(const Fetch& fetch, const Letter& letter) {
  GRADKV_ASSIGN_OR_RETURN(Fields fields, letter.ToFields());
  if (fetch.entry.kind() == v1::checkpoint::Entry::KIND_WORKER_STATE) {
    holdings_.worker_state = fields["value"];
    OnFetched(fetch, absl::OkStatus());
    return absl::OkStatus();
  }
  // A shard is replaced in place, and a value with its whole key.
  std::shared_ptr<StoredKey> key = holdings_.store.at(fetch.entry.name());
  const peer::Result& result = letter.parcel.result();
  if (const std::shared_ptr<StoredKey> old = key; old->table() == nullptr) {
    old->DropValue();
    old->custody().Replace(0, 0, {});
    GRADKV_ASSIGN_OR_RETURN(
        key, StoredKey::Create(old->definition(), old->generation(), kTheValue, context_.budget()));
    GRADKV_RETURN_IF_ERROR(key->Restore(result.key()));
    if (old->optimizer()) GRADKV_RETURN_IF_ERROR(key->SetOptimizer(*old->optimizer()));
    if (old->custody().confirmed()) key->custody().Confirm();
  }
  key->NoteRestoredState(fields);
  auto installed = [this, fetch, key, result](const absl::Status& status) {
    const std::vector<uint64_t> ids(result.retry_ids().begin(), result.retry_ids().end());
    key->custody().Replace(fetch.entry.index(), fetch.source.version, ids);
    holdings_.store[fetch.entry.name()] = key;
    core_.keys.turns().End(*key);
    OnFetched(fetch, status);
  };
  core_.keys.turns().Take(
      *key, [this, key, fields, installed, part = fetch.entry.index(), bytes = letter.data.size()] {
        context_.Produce(
            bytes,
            [&key = *key, fields, part] {
              if (key.table() == nullptr) return key.value()->Import(fields);
              key.table()->EraseShard(part);
              return key.table()->Import(part, fields);
            },
            installed);
      });
  return absl::OkStatus();
}

void Handover::OnFetched(const Fetch& fetch, const absl::Status& status) {
  if (!status.ok())
    return context_.Fail(WithContext("the copy of " + Quote(fetch.entry.name()), status));
  --in_flight_;
  FetchMore();
}

// A daemon that is leaving keeps its copies, in case those that took them over are lost at once.
// They do not go stale, for nothing changes in a view that has such a daemon.
void Handover::DropTheRest() {
  std::vector<std::pair<RowTable*, size_t>> shards;
  size_t bytes = 0;
  for (const auto& [name, key] : holdings_.store) {
    key->custody().Confirm();
    if (context_.view().host(context_.self()).leaving()) continue;
    const PartSet wanted = directory_.PartsOn(context_.self(), name, key->definition());
    for (size_t part = 0; part < key->custody().versions().size(); ++part) {
      if (wanted[part] || key->custody().versions()[part] == 0) continue;
      key->custody().Replace(part, 0, {});
      if (key->table() == nullptr) {
        key->DropValue();
      } else {
        shards.emplace_back(key->table(), part);
        bytes += key->table()->size() * key->spec().bytes() / kShards;
      }
    }
  }
  context_.Compute(
      bytes,
      [shards = std::move(shards)] {
        for (const auto& [table, shard] : shards) table->EraseShard(shard);
      },
      [this] {
        const auto announce = [this] { Announce(StageMessage(peer::Handover::STAGE_DROPPED)); };
        if (context_.view().proto().begun()) return announce();
        core_.memory.residuals().CopyTo(holdings_.residuals, announce);  // The checkpoint's.
      });
}

}  // namespace gradkv
