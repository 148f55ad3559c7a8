#include "server/local/tree_executor.h"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace gradkv {

TreeExecutor::TreeExecutor(Devices devices, ThreadPool& pool)
    : devices_(std::move(devices)), pool_(pool) {
  for (int i = 0; i < kSlots; ++i) idle_.push_back(&slots_.emplace_back(devices_));
}

void TreeExecutor::Run(LocalPass pass, Placement placement, LocalReducer::Done done) {
  constexpr size_t kPieceBytes = TreeSlot::kPieceBytes;
  const size_t bytes = pass.bytes;
  if (bytes == 0) return std::move(done)(absl::OkStatus());

  auto owned = std::make_unique<const LocalPass>(std::move(pass));
  const LocalPass* const shared = owned.get();
  const auto pieces = std::make_shared<Countdown>(
      (bytes + kPieceBytes - 1) / kPieceBytes,
      [owned = std::move(owned), done = std::move(done)](absl::Status status) mutable {
        owned.reset();  // Whoever `done` wakes may want to reuse the memory behind its source.
        std::move(done)(std::move(status));
      });
  const absl::MutexLock lock(mutex_);
  for (size_t offset = 0; offset < bytes; offset += kPieceBytes) {
    waiting_.push_back(
        {{shared, placement, offset, std::min(kPieceBytes, bytes - offset)}, pieces});
  }
  Dispatch();
}

void TreeExecutor::Dispatch() {
  while (!idle_.empty() && !waiting_.empty()) {
    pool_.Submit([this, slot = idle_.back(), task = std::move(waiting_.front())]() mutable {
      Start(*slot, std::move(task));
    });
    idle_.pop_back();
    waiting_.pop_front();
  }
}

void TreeExecutor::Start(TreeSlot& slot, Task task) {
  const TreeSlot::Piece piece = task.piece;
  slot.Start(piece, [this, &slot, task = std::move(task)](const absl::Status& status) {
    pool_.Submit([this, &slot, task, status] { Finish(slot, task, status); });
  });
}

void TreeExecutor::Finish(TreeSlot& slot, const Task& task, const absl::Status& status) {
  if (status.ok()) slot.Deliver();
  {
    const absl::MutexLock lock(mutex_);
    idle_.push_back(&slot);
    Dispatch();
  }
  // Last, because the pass's `done` may lead to the end of this executor.
  task.pieces->Finish(status);
}

}  // namespace gradkv
