#include "server/local/tree_executor.h"

#include <algorithm>
#include <cstddef>
#include <future>
#include <utility>

namespace gradkv {
namespace {

// How far a piece looks for others to take along.
constexpr size_t kLookAhead = 256;

}  // namespace

TreeExecutor::TreeExecutor(Devices devices, Grid<Route> routes, ThreadPool& pool)
    : devices_(std::move(devices)), routes_(std::move(routes)), pool_(pool) {
  for (int i = 0; i < kSlots; ++i) idle_.push_back(&slots_.emplace_back(devices_, routes_));
  std::ranges::reverse(idle_);
}

absl::Status TreeExecutor::Reserve(int gpu) {
  std::packaged_task<absl::Status()> reserve([&] { return slots_.front().Reserve(gpu); });
  std::future<absl::Status> reserved = reserve.get_future();
  opener_.Submit(std::move(reserve));
  absl::Status status = reserved.get();
  const absl::MutexLock lock(mutex_);
  idle_.insert(idle_.begin(), resting_.begin(), resting_.end());
  resting_.clear();
  Dispatch();
  return status;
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
  Tasks tasks;
  Bundle bundle = TakeBundle(tasks);
  starting_ = false;
  Dispatch();
  lock.Release();
  if (slot.Load(std::move(bundle))) return slot.Start(ThenFinish(slot, std::move(tasks)));
  opener_.Submit(
      [this, &slot, tasks = std::move(tasks)]() mutable { OpenAndStart(slot, std::move(tasks)); });
}

void TreeExecutor::OpenAndStart(TreeSlot& slot, Tasks tasks) {
  const absl::Status opened = slot.Open();
  if (opened.ok()) return slot.Start(ThenFinish(slot, std::move(tasks)));
  if (!absl::IsResourceExhausted(opened) || &slot == &slots_.front()) {
    return ThenFinish(slot, std::move(tasks))(opened);
  }
  const absl::MutexLock lock(mutex_);
  resting_.push_back(&slot);
  waiting_.insert(waiting_.begin(), tasks.begin(), tasks.end());
  Dispatch();
}

Stream::Callback TreeExecutor::ThenFinish(TreeSlot& slot, Tasks tasks) {
  return [this, &slot, tasks = std::move(tasks)](const absl::Status& status) mutable {
    pool_.Submit([this, &slot, tasks = std::move(tasks), status] { Finish(slot, tasks, status); });
  };
}

Bundle TreeExecutor::TakeBundle(Tasks& tasks) {
  Bundle bundle(waiting_.front().piece);
  tasks.push_back(std::move(waiting_.front()));
  waiting_.pop_front();
  if (bundle.bytes() >= Bundle::kMaxBytes) return bundle;
  const auto end = waiting_.begin() + std::min(waiting_.size(), kLookAhead);
  for (auto task = waiting_.begin(); task != end; ++task) {
    if (bundle.TryAppend(task->piece)) tasks.push_back(std::exchange(*task, {}));
  }
  waiting_.erase(std::remove_if(waiting_.begin(), end, [](const Task& task) { return !task.pass; }),
                 end);
  return bundle;
}

void TreeExecutor::Finish(TreeSlot& slot, const Tasks& tasks, const absl::Status& status) {
  if (status.ok()) slot.Deliver();
  {
    const absl::MutexLock lock(mutex_);
    idle_.push_back(&slot);
    Dispatch();
  }
  // Last, because a pass's `done` may lead to the end of this executor.
  for (const Task& task : tasks) task.pass->Finish(status);
}

}  // namespace gradkv
