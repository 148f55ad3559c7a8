#include "server/local/tree_executor.h"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace gradkv {
namespace {

// How far a piece looks for others to take along.
constexpr size_t kLookAhead = 256;

}  // namespace

TreeExecutor::TreeExecutor(Devices devices, Grid<Route> routes, ThreadPool& pool)
    : devices_(std::move(devices)), routes_(std::move(routes)), pool_(pool) {
  for (int i = 0; i < kSlots; ++i) idle_.push_back(&slots_.emplace_back(devices_, routes_));
}

void TreeExecutor::Run(LocalPass pass, const std::shared_ptr<PendingPlan>& plan,
                       LocalReducer::Done done) {
  LocalReducer::Done keeping_plan = [plan, done = std::move(done)](absl::Status status) mutable {
    std::move(done)(std::move(status));
  };
  plan->Use([this, pass = std::move(pass),
             done = std::move(keeping_plan)](const absl::StatusOr<TreePlan>& made) mutable {
    if (made.ok() && pass.bytes > 0) return Enqueue(std::move(pass), *made, std::move(done));
    pass = {};  // Whoever `done` wakes may want to reuse the memory behind its source.
    std::move(done)(made.status());
  });
}

void TreeExecutor::Enqueue(LocalPass pass, const TreePlan& plan, LocalReducer::Done done) {
  auto owned = std::make_unique<const LocalPass>(std::move(pass));
  const std::vector<Piece> pieces = CutIntoPieces(*owned, plan);
  const auto countdown = std::make_shared<Countdown>(
      pieces.size(),
      [owned = std::move(owned), done = std::move(done)](absl::Status status) mutable {
        owned.reset();  // As above.
        std::move(done)(std::move(status));
      });
  const absl::MutexLock lock(mutex_);
  for (const Piece& piece : pieces) waiting_.push_back({piece, countdown});
  Dispatch();
}

// A bundle is chosen only when a thread is there to start it, so that it can grow until then.
void TreeExecutor::Dispatch() {
  if (starting_ || idle_.empty() || waiting_.empty()) return;
  starting_ = true;
  pool_.Submit([this] { StartNext(); });
}

void TreeExecutor::StartNext() {
  absl::ReleasableMutexLock lock(mutex_);
  TreeSlot& slot = *idle_.back();
  idle_.pop_back();
  Passes passes;
  Bundle bundle = TakeBundle(passes);
  starting_ = false;
  Dispatch();
  lock.Release();
  slot.Start(std::move(bundle),
             [this, &slot, passes = std::move(passes)](const absl::Status& status) mutable {
               pool_.Submit([this, &slot, passes = std::move(passes), status] {
                 Finish(slot, passes, status);
               });
             });
}

Bundle TreeExecutor::TakeBundle(Passes& passes) {
  Bundle bundle(waiting_.front().piece);
  passes.push_back(std::move(waiting_.front().pass));
  waiting_.pop_front();
  if (bundle.bytes() >= Bundle::kMaxBytes) return bundle;
  const auto end = waiting_.begin() + std::min(waiting_.size(), kLookAhead);
  for (auto task = waiting_.begin(); task != end; ++task) {
    if (bundle.TryAppend(task->piece)) passes.push_back(std::exchange(task->pass, nullptr));
  }
  waiting_.erase(std::remove_if(waiting_.begin(), end, [](const Task& task) { return !task.pass; }),
                 end);
  return bundle;
}

void TreeExecutor::Finish(TreeSlot& slot, const Passes& passes, const absl::Status& status) {
  if (status.ok()) slot.Deliver();
  {
    const absl::MutexLock lock(mutex_);
    idle_.push_back(&slot);
    Dispatch();
  }
  // Last, because a pass's `done` may lead to the end of this executor.
  for (const std::shared_ptr<Countdown>& pass : passes) pass->Finish(status);
}

}  // namespace gradkv
