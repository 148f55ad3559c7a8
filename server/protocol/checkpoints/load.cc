#include <google/protobuf/util/message_differencer.h>

#include <map>
#include <memory>
#include <utility>

#include "server/checkpoint/reader.h"
#include "server/protocol/checkpoints/checkpoints.h"
#include "server/protocol/checkpoints/contents.h"
#include "server/protocol/wording.h"

namespace gradkv {
namespace {

using checkpoint::Entry;

// Has every daemon build the checkpoint's keys aside, and swap them in only when all have them
// whole. Kept alive by whatever it waits for.
class Loading : public std::enable_shared_from_this<Loading> {
 public:
  Loading(const CheckpointSite& site, LoadDone done) : site_(site), done_(std::move(done)) {}

  void Begin(const std::string& folder);

 private:
  void Stage();
  void ReadNext();
  void Install(const checkpoint::File& file, const std::vector<Fields>& contents);
  void KeepState(const Fields& fields);
  bool IsWanted(const Entry& entry) const;
  void OnInstalled(const absl::Status& status);
  void Conclude(const absl::Status& status);
  void AskEveryone(const Letter& letter, absl::AnyInvocable<void(const absl::Status&) &&> done);

  const CheckpointSite& site_;
  LoadDone done_;
  std::unique_ptr<CheckpointReader> reader_;
  std::map<std::string, KeyDefinition> keys_;
  uint64_t generation_ = 0;
  bool same_layout_ = false;
  WorkersPlace place_;

  int next_file_ = 0;
  Reservation file_reservation_;
  size_t installing_ = 0;
  absl::Status installed_;
};

void Loading::Begin(const std::string& folder) {
  site_.context.Produce(
      Context::kBlocking, [this, folder] { return CheckpointReader::Open(site_.data_dir, folder); },
      [self = shared_from_this()](absl::StatusOr<std::unique_ptr<CheckpointReader>> reader) {
        if (!reader.ok()) return std::move(self->done_)(reader.status());
        self->reader_ = *std::move(reader);
        self->Stage();
      });
}

void Loading::Stage() {
  const absl::StatusOr<checkpoint::Manifest> after =
      KeysAfterLoad(reader_->manifest(), site_.store);
  if (!after.ok()) return std::move(done_)(after.status());
  for (const checkpoint::Key& key : after->keys()) keys_[key.key()] = *KeyDefinition::Parse(key);
  same_layout_ = google::protobuf::util::MessageDifferencer::Equals(reader_->manifest().layout(),
                                                                    LayoutOf(site_.context.view()));
  generation_ = site_.creation.NewGeneration();

  Letter letter{.data = after->SerializeAsCord()};
  letter.errand().mutable_stage()->set_generation(generation_);
  letter.errand().mutable_stage()->set_key_rounds(site_.rounds.completed());
  AskEveryone(letter, [self = shared_from_this()](const absl::Status& status) {
    status.ok() ? self->ReadNext() : self->Conclude(status);
  });
}

void Loading::ReadNext() {
  if (next_file_ == reader_->manifest().files_size()) return Conclude(absl::OkStatus());
  const int number = next_file_++;
  const checkpoint::File& file = reader_->manifest().files(number);
  const absl::Status room = site_.context.budget().Grow(file_reservation_, file.size());
  if (!room.ok()) return Conclude(room);
  site_.context.Produce(
      Context::kBlocking, [this, number] { return reader_->Read(number); },
      [self = shared_from_this(), &file](const absl::StatusOr<std::vector<Fields>>& contents) {
        contents.ok() ? self->Install(file, *contents) : self->Conclude(contents.status());
      });
}

void Loading::Install(const checkpoint::File& file, const std::vector<Fields>& contents) {
  installing_ = 1;
  for (int i = 0; i < file.entries_size(); ++i) {
    const Entry& entry = file.entries(i);
    if (entry.kind() == Entry::KIND_WORKER_STATE) KeepState(contents[i]);
    if (!IsWanted(entry)) continue;
    const bool of_key = entry.kind() != Entry::KIND_ALL_REDUCE_RESIDUALS;
    const RoundId id = of_key ? RoundId{peer::Header::SPACE_KEY, entry.name(), generation_}
                              : RoundId{peer::Header::SPACE_COLLECTIVE, entry.name()};
    Letter letter = Letter::Of(contents[i]);
    *letter.errand().mutable_install() = entry;
    for (const HostId host :
         HoldersOf(entry, of_key ? &keys_.at(entry.name()) : nullptr, site_.directory)) {
      ++installing_;
      site_.errands.Ask(
          host, id, letter, 0,
          [self = shared_from_this(), &file, &entry](const absl::StatusOr<Letter>& result) {
            absl::Status status = result.status();
            if (absl::IsInvalidArgument(status)) status = absl::DataLossError(status.message());
            self->OnInstalled(WithContext(Quote(entry.name()) + " in " + file.path(), status));
          });
    }
  }
  OnInstalled(absl::OkStatus());
}

void Loading::KeepState(const Fields& fields) {
  if (!fields.contains("value")) {
    return installed_.Update(
        absl::DataLossError("manifest.json is wrong about the workers' state"));
  }
  place_.state = fields.at("value");
}

bool Loading::IsWanted(const Entry& entry) const {
  if (!IsResiduals(entry)) return entry.kind() != Entry::KIND_WORKER_STATE;
  if (!same_layout_ || entry.kind() == Entry::KIND_ALL_REDUCE_RESIDUALS) return same_layout_;
  const absl::StatusOr<Residuals::Series> series = Residuals::Series::Of(entry);
  return series.ok() && series->compression == keys_.at(entry.name()).rule.compression;
}

void Loading::OnInstalled(const absl::Status& status) {
  installed_.Update(status);
  if (--installing_ > 0) return;
  installed_.ok() ? ReadNext() : Conclude(installed_);
}

void Loading::Conclude(const absl::Status& status) {
  file_reservation_.reset();
  Letter letter;
  letter.errand().mutable_conclude()->set_swap(status.ok());
  AskEveryone(letter, [self = shared_from_this(), status](const absl::Status&) {
    self->place_.positions = self->reader_->manifest().positions();
    self->place_.steps = self->reader_->manifest().steps();
    self->reader_.reset();
    status.ok() ? std::move(self->done_)(std::move(self->place_)) : std::move(self->done_)(status);
  });
}

void Loading::AskEveryone(const Letter& letter,
                          absl::AnyInvocable<void(const absl::Status&) &&> done) {
  const std::span<const HostId> hosts = site_.context.view().hosts();
  site_.errands.AskAll(
      hosts, {}, std::vector(hosts.size(), letter), 0,
      [done = std::move(done)](const auto& results) mutable { std::move(done)(results.status()); });
}

}  // namespace

void Load(const CheckpointSite& site, const std::string& folder, LoadDone done) {
  std::make_shared<Loading>(site, std::move(done))->Begin(folder);
}

}  // namespace gradkv
