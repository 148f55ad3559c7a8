#ifndef GRADKV_SERVER_LOCAL_TREE_EXECUTOR_H_
#define GRADKV_SERVER_LOCAL_TREE_EXECUTOR_H_

#include <deque>
#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "device/device.h"
#include "server/local/countdown.h"
#include "server/local/local_pass.h"
#include "server/local/local_reducer.h"
#include "server/local/pending_plan.h"
#include "server/local/thread_pool.h"
#include "server/local/tree_slot.h"

namespace gradkv {

// Cuts the passes of all jobs into pieces and runs them, first come first served, on a fixed number
// of slots. That bounds scratch memory. A piece takes along the waiting ones that can share its
// bundle. Every `done` of a pass with bytes is called on the pool, and never in a stream's
// callback.
//
// A slot that finds no memory rests and leaves its work to the others. Only the first slot, whose
// memory can be reserved, fails a pass for that.
class TreeExecutor {
 public:
  static constexpr int kSlots = 8;

  // Every pass must be done before the executor is destroyed, and the pool must outlive it.
  TreeExecutor(Devices devices, Grid<Route> routes, ThreadPool& pool);

  const Devices& devices() const { return devices_; }

  // Waits until the first slot has its memory on the device, and wakes the slots that rest.
  absl::Status Reserve(int gpu);

  // As LocalReducer::Run(), but a `gpu` in the pass is an index into the devices, and on the plan's
  // trees. The pass waits for the plan, and fails if that does.
  void Run(LocalPass pass, const std::shared_ptr<PendingPlan>& plan, LocalReducer::Done done);

 private:
  struct Task {
    Piece piece;
    std::shared_ptr<Countdown> pass;  // Counts its pieces, and keeps it and its plan alive.
  };

  using Tasks = std::vector<Task>;  // Of one bundle.

  void Enqueue(LocalPass pass, const TreePlan& plan, LocalReducer::Done done);
  void Dispatch() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StartNext();
  Bundle TakeBundle(Tasks& tasks) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OpenAndStart(TreeSlot& slot, Tasks tasks);
  Stream::Callback ThenFinish(TreeSlot& slot, Tasks tasks);
  void Finish(TreeSlot& slot, const Tasks& tasks, const absl::Status& status);

  const Devices devices_;
  const Grid<Route> routes_;
  ThreadPool& pool_;
  std::deque<TreeSlot> slots_;

  absl::Mutex mutex_;
  std::vector<TreeSlot*> idle_ ABSL_GUARDED_BY(mutex_);  // A stack, so light use opens few slots.
  std::vector<TreeSlot*> resting_ ABSL_GUARDED_BY(mutex_);
  std::deque<Task> waiting_ ABSL_GUARDED_BY(mutex_);
  bool starting_ ABSL_GUARDED_BY(mutex_) = false;  // The pool has a StartNext() queued.

  ThreadPool opener_{
      1};  // Allocating can wait long for the driver or for NCCL, and the pool must not.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_TREE_EXECUTOR_H_
