#include "server/protocol/checkpoints/staging.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/protocol/checkpoints/contents.h"
#include "server/protocol/wording.h"
#include "tensor/status_macros.h"

namespace gradkv {

bool Staging::StageIfCaughtUp() {
  if (!waiting_ || (!site_.context.local_ranks().empty() &&
                    site_.rounds.completed() < waiting_->letter.errand().stage().key_rounds())) {
    return false;
  }
  const Errands::Request request = *std::exchange(waiting_, std::nullopt);
  site_.errands.Reply(request, Letter::Unless(Stage(request.letter)));
  return true;
}

absl::Status Staging::Stage(const Letter& letter) {
  Context& context = site_.context;
  generation_ = letter.errand().stage().generation();
  all_reduces_.emplace(context);
  GRADKV_RETURN_IF_ERROR(site_.creation.Freeze(generation_));
  checkpoint::Manifest manifest;
  if (!manifest.ParseFromString(letter.data))
    return absl::InternalError("a malformed list of keys");
  for (const checkpoint::Key& record : manifest.keys()) {
    const std::string& name = record.key();
    GRADKV_ASSIGN_OR_RETURN(const KeyDefinition definition, KeyDefinition::Parse(record));
    std::shared_ptr<StoredKey>& key = keys_[name];
    GRADKV_RETURN_IF_ERROR(memory_.Cover({peer::Header::SPACE_KEY, name, generation_}, definition));
    if (context.local_ranks().empty()) continue;
    const PartSet parts = site_.directory.PartsOn(context.self(), name, definition);
    GRADKV_ASSIGN_OR_RETURN(key,
                            StoredKey::Create(definition, generation_, parts, context.budget()));
    key->custody().Confirm();
    GRADKV_RETURN_IF_ERROR(WithContext(Quote(name), key->Restore(record)));
  }
  return absl::OkStatus();
}

void Staging::OnInstall(const Errands::Request& request) {
  absl::StatusOr<Fields> fields = request.letter.ToFields();
  if (!fields.ok() || !all_reduces_) return site_.context.FailOnMalformed(request.from, "errand");
  const absl::Status begun = IsResiduals(request.letter.errand().install())
                                 ? InstallResiduals(request, *std::move(fields))
                                 : InstallKey(request, *std::move(fields));
  if (!begun.ok()) site_.errands.Reply(request, begun);
}

absl::Status Staging::InstallResiduals(const Errands::Request& request, Fields fields) {
  const bool of_key = request.id.space == peer::Header::SPACE_KEY;
  if (!of_key) {
    GRADKV_ASSIGN_OR_RETURN(const Residuals::Series series,
                            Residuals::Series::Of(request.letter.errand().install()));
    GRADKV_RETURN_IF_ERROR(site_.context.budget().CheckLimit(series.tensor.bytes()));
    GRADKV_RETURN_IF_ERROR(all_reduces_->CoverBoth(request.id, series));
  }
  GRADKV_ASSIGN_OR_RETURN(const std::vector<Buffer> places,
                          (of_key ? site_.residuals : *all_reduces_).PlacesFor(request.id, fields));
  site_.context.Compute(
      request.letter.data.size(),
      [places, fields = std::move(fields)] {
        auto place = places.begin();
        for (const auto& [name, field] : fields) CopyCord(field.data, (place++)->data());
      },
      [this, request] { site_.errands.Reply(request, Letter()); });
  return absl::OkStatus();
}

absl::Status Staging::InstallKey(const Errands::Request& request, Fields fields) {
  const auto found = keys_.find(request.id.name);
  const std::shared_ptr<StoredKey> key = found == keys_.end() ? nullptr : found->second;
  const size_t shard = request.letter.errand().install().index();
  if (key == nullptr || (key->table() == nullptr && key->value() == nullptr) || shard >= kShards) {
    return absl::InternalError("it was sent to a daemon that does not hold it");
  }
  key->NoteRestoredState(fields);
  turns_.Take(*key, [this, key, shard, request, fields = std::move(fields)] {
    site_.context.Produce(
        request.letter.data.size(),
        [&key = *key, shard, fields] {
          return key.table() != nullptr ? key.table()->Import(shard, fields)
                                        : key.value()->Import(fields);
        },
        [this, key, request](const absl::Status& status) {
          site_.errands.Reply(request, Letter::Unless(status));
          turns_.End(*key);
        });
  });
  return absl::OkStatus();
}

void Staging::OnConclude(const Errands::Request& request) {
  const bool swap = request.letter.errand().conclude().swap();
  if (swap && !all_reduces_) return site_.context.FailOnMalformed(request.from, "errand");
  memory_.ReleaseIf([&](const RoundId& id) {
    const bool unwanted = id.space == peer::Header::SPACE_KEY && keys_.contains(id.name) &&
                          (id.generation == generation_) != swap;
    if (unwanted) sums_.Forget(id);
    return unwanted;
  });
  for (auto& [name, key] : std::exchange(keys_, {})) {
    if (swap && key != nullptr) site_.rounds.Adopt(name, std::move(key));
  }
  if (swap) {
    site_.residuals.TakeAllReduces(*all_reduces_);
    snapshots_.OnLoaded();
  }
  all_reduces_.reset();
  site_.creation.Thaw();
  site_.errands.Reply(request, Letter());
}

}  // namespace gradkv
