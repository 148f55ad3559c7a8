#include "client/bookmarks.h"

#include <optional>
#include <utility>

#include "client/fork.h"
#include "tensor/status.h"
#include "tensor/status_macros.h"

namespace gradkv {

v1::BatchPosition ToProto(const BatchPosition& position) {
  v1::BatchPosition proto;
  proto.set_size(position.size);
  proto.set_seed(position.seed);
  proto.set_epoch(position.epoch);
  for (const auto& [begin, end] : position.left) {
    v1::BatchPosition::Range& range = *proto.add_left();
    range.set_begin(begin);
    range.set_end(end);
  }
  return proto;
}

BatchPosition FromProto(const v1::BatchPosition& proto) {
  BatchPosition position{proto.size(), proto.seed(), proto.epoch()};
  for (const auto& range : proto.left()) position.left.emplace_back(range.begin(), range.end());
  return position;
}

namespace client {

class Bookmarks::Bookmark {
 public:
  struct Mark {
    std::shared_ptr<const BatchPosition> position;  // Null before the first.
    std::shared_ptr<const BatchPosition> loaded;    // A new object for each Load.
  };

  Mark Read() const {
    const absl::MutexLock lock(mutex_);
    return mark_;
  }

  void Write(BatchPosition position, bool loaded) {
    const absl::MutexLock lock(mutex_);
    mark_.position = std::make_shared<const BatchPosition>(std::move(position));
    if (loaded) mark_.loaded = mark_.position;
  }

 private:
  mutable absl::Mutex mutex_;
  Mark mark_ ABSL_GUARDED_BY(mutex_);
};

// It catches up with a Load when it is next used, since Load may run on another thread.
class Bookmarks::TrackedBatches final : public BatchStream {
 public:
  TrackedBatches(std::unique_ptr<BatchStream> stream, std::shared_ptr<Bookmark> bookmark)
      : stream_(std::move(stream)), bookmark_(std::move(bookmark)) {
    const Bookmark::Mark mark = bookmark_->Read();
    if (mark.position != mark.loaded) followed_ = mark.loaded;  // That Load has served.
  }

  absl::StatusOr<std::optional<Batch>> Next() override {
    GRADKV_RETURN_IF_ERROR(CatchUp());
    GRADKV_ASSIGN_OR_RETURN(std::optional<Batch> batch, stream_->Next());
    Note();
    return batch;
  }

  absl::Status SetEpoch(int64_t epoch) override {
    GRADKV_RETURN_IF_ERROR(CatchUp());
    GRADKV_RETURN_IF_ERROR(stream_->SetEpoch(epoch));
    Note();
    return absl::OkStatus();
  }

  absl::Status Restore(const BatchPosition& position) override {
    GRADKV_RETURN_IF_ERROR(stream_->Restore(position));
    followed_ = bookmark_->Read().loaded;
    Note();
    return absl::OkStatus();
  }

  // If these two cannot catch up, Next says why.
  int64_t steps() const override {
    CatchUp().IgnoreError();
    return stream_->steps();
  }
  BatchPosition position() const override {
    CatchUp().IgnoreError();
    return stream_->position();
  }

  absl::Status CatchUp() const {
    GRADKV_RETURN_IF_ERROR(CheckNotForked());
    const Bookmark::Mark mark = bookmark_->Read();
    if (mark.loaded == followed_) return absl::OkStatus();
    GRADKV_RETURN_IF_ERROR(
        WithContext("cannot go on from the checkpoint", stream_->Restore(*mark.loaded)));
    followed_ = mark.loaded;
    return absl::OkStatus();
  }

  void Note() { bookmark_->Write(stream_->position(), /*loaded=*/false); }

 private:
  const std::unique_ptr<BatchStream> stream_;
  const std::shared_ptr<Bookmark> bookmark_;
  mutable std::shared_ptr<const BatchPosition> followed_;
};

absl::StatusOr<std::unique_ptr<BatchStream>> Bookmarks::Track(std::string_view name,
                                                              std::unique_ptr<BatchStream> stream) {
  const std::shared_ptr<Bookmark> bookmark = Of(name);
  auto tracked = std::make_unique<TrackedBatches>(std::move(stream), bookmark);
  GRADKV_RETURN_IF_ERROR(tracked->CatchUp());
  // A stream that is made only to count its steps must not take the mark from one that is in use.
  if (bookmark->Read().position == nullptr) tracked->Note();
  return tracked;
}

Bookmarks::Positions Bookmarks::Save() const {
  const absl::MutexLock lock(mutex_);
  Positions positions;
  for (const auto& [name, bookmark] : bookmarks_) {
    if (const auto position = bookmark->Read().position) positions[name] = ToProto(*position);
  }
  return positions;
}

void Bookmarks::Load(const Positions& positions) {
  for (const auto& [name, position] : positions) {
    Of(name)->Write(FromProto(position), /*loaded=*/true);
  }
}

std::shared_ptr<Bookmarks::Bookmark> Bookmarks::Of(std::string_view name) {
  const absl::MutexLock lock(mutex_);
  std::shared_ptr<Bookmark>& bookmark = bookmarks_[std::string(name)];
  if (bookmark == nullptr) bookmark = std::make_shared<Bookmark>();
  return bookmark;
}

}  // namespace client
}  // namespace gradkv
