#include <algorithm>
#include <deque>
#include <memory>
#include <utility>

#include "proto/convert.h"
#include "server/checkpoint/writer.h"
#include "server/protocol/checkpoints/checkpoints.h"
#include "server/protocol/checkpoints/contents.h"
#include "server/protocol/wording.h"

namespace gradkv {
namespace {

using checkpoint::Entry;

// Kept alive by whatever it waits for.
class Saving : public std::enable_shared_from_this<Saving> {
 public:
  Saving(const CheckpointSite& site, NextOptimizer next_optimizer, SaveDone done)
      : site_(site), next_optimizer_(std::move(next_optimizer)), done_(std::move(done)) {}

  void Begin(const std::string& folder, WorkersPlace place);

 private:
  struct Piece {
    Entry entry;
    RoundId id;
    HostId holder;
  };

  void ListPieces();
  void FetchNext();
  void Write(const Piece& piece, const Letter& fetched);
  void Add(Entry entry, Fields fields);
  void End(const absl::Status& status);

  const CheckpointSite& site_;
  const NextOptimizer next_optimizer_;
  SaveDone done_;
  std::unique_ptr<CheckpointWriter> writer_;
  checkpoint::Manifest manifest_;
  std::deque<Piece> pieces_;
};

void Saving::Begin(const std::string& folder, WorkersPlace place) {
  *manifest_.mutable_positions() = std::move(place.positions);
  *manifest_.mutable_steps() = std::move(place.steps);
  *manifest_.mutable_layout() = LayoutOf(site_.context.view());
  site_.context.Produce(
      Context::kBlocking,
      [this, folder] { return CheckpointWriter::Begin(site_.data_dir, folder); },
      [self = shared_from_this(),
       state = std::move(place.state)](absl::StatusOr<std::unique_ptr<CheckpointWriter>> writer) {
        if (!writer.ok()) return self->End(writer.status());
        self->writer_ = *std::move(writer);
        self->ListPieces();
        if (!state) return self->FetchNext();
        self->Add(WorkerStateEntry(), {{"value", *state}});
      });
}

void Saving::ListPieces() {
  for (const auto& [name, key] : site_.store) {
    const KeyDefinition& definition = key->definition();
    for (const Entry& entry : EntriesOf(name, definition)) {
      pieces_.push_back({entry,
                         {peer::Header::SPACE_KEY, name, key->generation()},
                         definition.replicated()
                             ? site_.context.self()
                             : HoldersOf(entry, &definition, site_.directory).front()});
    }
  }
  for (auto [id, entry] : site_.residuals.List()) {
    // A reader may be creating a key, which has its residuals before it is in the store.
    if (id.space == peer::Header::SPACE_KEY && !site_.store.contains(id.name)) continue;
    for (const HostId host : site_.context.view().hosts()) {
      entry.set_index(Number(host));
      pieces_.push_back({entry, id, host});
    }
  }
}

void Saving::FetchNext() {
  const std::shared_ptr<Saving> self = shared_from_this();
  if (pieces_.empty()) {
    return site_.context.Produce(
        Context::kBlocking, [this] { return writer_->Commit(std::move(manifest_)); },
        [self](const absl::Status& status) { self->End(status); });
  }
  const Piece piece = std::move(pieces_.front());
  pieces_.pop_front();
  Letter letter;
  *letter.errand().mutable_fetch() = piece.entry;
  site_.errands.Ask(piece.holder, piece.id, std::move(letter), 0,
                    [self, piece](const absl::StatusOr<Letter>& fetched) {
                      fetched.ok() ? self->Write(piece, *fetched)
                                   : self->End(WithContext(Quote(piece.id.name), fetched.status()));
                    });
}

void Saving::Write(const Piece& piece, const Letter& fetched) {
  absl::StatusOr<Fields> fields = fetched.ToFields();
  if (!fields.ok()) return End(fields.status());
  if (!IsResiduals(piece.entry) && piece.entry.index() == 0) {
    checkpoint::Key& key = *manifest_.add_keys() = fetched.parcel.result().key();
    key.set_key(piece.id.name);
    if (const std::optional<Optimizer> next = next_optimizer_(piece.id.name)) {
      *key.mutable_optimizer() = ToProto(*next);
    }
  }
  Add(piece.entry, *std::move(fields));
}

void Saving::Add(Entry entry, Fields fields) {
  site_.context.Produce(
      Context::kBlocking,
      [this, entry = std::move(entry), fields = std::move(fields)]() mutable {
        return writer_->Add(std::move(entry), std::move(fields));
      },
      [self = shared_from_this()](const absl::Status& status) {
        status.ok() ? self->FetchNext() : self->End(status);
      });
}

// The writer goes first: it cleans up, and holds on to the keys' memory.
void Saving::End(const absl::Status& status) {
  site_.context.Compute(
      Context::kBlocking, [this] { writer_.reset(); },
      [self = shared_from_this(), status] { std::move(self->done_)(status); });
}

}  // namespace

void Save(const CheckpointSite& site, const std::string& folder, WorkersPlace place,
          NextOptimizer next_optimizer, SaveDone done) {
  std::make_shared<Saving>(site, std::move(next_optimizer), std::move(done))
      ->Begin(folder, std::move(place));
}

}  // namespace gradkv
