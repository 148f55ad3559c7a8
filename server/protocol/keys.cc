#include "server/protocol/keys.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "server/protocol/checkpoints/contents.h"
#include "server/protocol/reading.h"
#include "server/protocol/wording.h"

namespace gradkv {

Keys::Keys(Context& context, Store& store, RoundMemory& memory, ChunkSums& sums,
           Exchanges& exchanges, const Groups& groups, std::string data_dir)
    : context_(context),
      store_(store),
      groups_(groups),
      data_dir_(std::move(data_dir)),
      errands_(context, [this](Errands::Request request) { Serve(std::move(request)); }),
      home_calls_(context, errands_, directory_, turns_, memory.residuals()),
      rounds_(context, store, exchanges, tables_, memory,
              [this](const std::string& name) { OnRoundFinished(name); }),
      creation_(context, store, exchanges, memory, rounds_, directory_),
      site_{context, errands_,  directory_,         store,
            rounds_, creation_, memory.residuals(), data_dir_},
      staging_(site_, memory, sums, turns_, snapshots_) {
  // A run that only serves readers has no rounds.
  if (context.view().proto().afterlife()) return;
  for (const auto& [name, key] : store) {
    const RoundId id{peer::Header::SPACE_KEY, name, key->generation()};
    if (const absl::Status reserved = memory.Cover(id, key->definition()); !reserved.ok()) {
      context.Fail(WithContext(
          absl::StrCat(context.view().elastic() ? "the key " : "the kept key ", Quote(name)),
          reserved));
    }
  }
}

void Keys::OnCall(const CallPtr& call) {
  const absl::StatusOr<std::shared_ptr<StoredKey>> found = FindKey(store_, *call);
  if (!found.ok()) return context_.calls().Refuse(*call, found.status());
  StoredKey& key = **found;
  if (call->by_reader() && call->changes_state() && key.rule().mode == Mode::kSync) {
    return context_.calls().Refuse(*call, OnlyAsynchronous());
  }
  if (call->retry_id != 0 && key.rule().mode == Mode::kSync) {
    return context_.calls().Refuse(
        *call, absl::InvalidArgumentError("only an asynchronous key takes a retry id"));
  }
  if (!key.definition().replicated()) return OnHomeCall(call, *found);
  if (call->verb == Verb::kPull) return rounds_.Pull(call, key);
  if (call->verb == Verb::kSetOptimizer) return rounds_.SetOptimizer(*call, key);
  rounds_.Contribute(call, key);
}

void Keys::OnHomeCall(const CallPtr& call, const std::shared_ptr<StoredKey>& stored) {
  StoredKey& key = *stored;
  if (!context_.order().TakeTurn(call)) {
    call->deadline = absl::InfiniteFuture();
    return;
  }
  absl::Status status;
  if (call->optimizer) status = call->optimizer->Validate(key.spec().dtype);
  // The ids and rows as they came, summed, and split among the homes.
  if (key.table() != nullptr) {
    status.Update(context_.budget().Grow(call->reservation, 3 * call->input.size()));
  }
  if (!status.ok()) return context_.calls().Refuse(*call, status);
  const bool sync = key.rule().mode == Mode::kSync;
  if (call->verb == Verb::kDelete || (sync && call->is_round())) {
    return rounds_.Contribute(call, key);
  }
  if (sync && call->verb == Verb::kSetOptimizer) return rounds_.SetOptimizer(*call, key);
  home_calls_.Begin(call, stored);
}

void Keys::OnParcel(HostId from, peer::Message message, absl::Time now) {
  now_ = now;
  errands_.OnParcel(from, std::move(message));
}

void Keys::Serve(Errands::Request request) {
  const peer::Errand& errand = request.letter.errand();
  if (serve_steps_ && (errand.has_step_rows() || errand.has_take_over())) {
    return serve_steps_(std::move(request));
  }
  if (errand.has_stage()) return staging_.OnStage(std::move(request));
  if (errand.has_install()) return staging_.OnInstall(request);
  if (errand.has_conclude()) return staging_.OnConclude(request);
  if (errand.has_resume()) return checkpoints_.OnResume(request);
  if (errand.has_fetch() && IsResiduals(errand.fetch())) return checkpoints_.OnFetch(request);
  if (errand.has_rows()) return tables_.OnRows(std::move(request));
  if (!creation_.IsSpreading(request.id)) return ServeKey(std::move(request));
  const RoundId id = request.id;
  creation_.WhenSpread(
      id, [this, request = std::move(request)]() mutable { ServeKey(std::move(request)); });
}

void Keys::ServeKey(Errands::Request request) {
  const auto found = store_.find(request.id.name);
  if (found == store_.end() || found->second->generation() != request.id.generation) {
    return errands_.Reply(
        request, absl::UnavailableError("the key was deleted or loaded anew during the call"));
  }
  if (request.letter.errand().has_fetch() && found->second->definition().replicated()) {
    return checkpoints_.OnFetch(request);
  }
  home_.Serve(found->second, std::move(request), now_);
}

void Keys::OnRoundFinished(const std::string& name) {
  snapshots_.OnRound(name);
  if (store_.contains(name)) return;
  staleness_.Forget(name);
  creation_.OnDeleted(name);
}

absl::StatusOr<RoundId> Keys::Awaited(const RoundId& id) const {
  const auto found = id.space == peer::Header::SPACE_KEY ? store_.find(id.name) : store_.end();
  if (found == store_.end() || !groups_.IsStaged(id.name, *found->second)) return id;
  const Group& group = *found->second->rule().group;
  int members = 0;
  std::optional<RoundId> awaited;
  for (const auto& [name, key] : store_) {
    if (key->rule().group != group) continue;
    ++members;
    if (!awaited && !groups_.IsStaged(name, *key)) awaited = rounds_.CurrentRound(name);
  }
  if (awaited) return *awaited;
  return absl::DeadlineExceededError(absl::StrCat("its group ", Quote(group.name), " has only ",
                                                  members, " of its ", group.size, " keys"));
}

}  // namespace gradkv
