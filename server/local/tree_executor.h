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
#include "server/local/thread_pool.h"
#include "server/local/tree_slot.h"

namespace gradkv {

// Cuts the passes of all jobs into pieces and runs them, first come first served, on a fixed number
// of slots. That bounds scratch memory. Every device call and every `done` of a pass with bytes is
// made on the pool, since a stream's callback may do neither.
class TreeExecutor {
 public:
  static constexpr int kSlots = 8;

  // Every pass must be done before the executor is destroyed, and the pool must outlive it.
  TreeExecutor(Devices devices, ThreadPool& pool);

  // As LocalReducer::Run(). What `placement` points to must last until `done` is called.
  void Run(LocalPass pass, Placement placement, LocalReducer::Done done);

 private:
  struct Task {
    TreeSlot::Piece piece;
    std::shared_ptr<Countdown> pieces;  // Of the same pass, which it keeps alive.
  };

  void Dispatch() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Start(TreeSlot& slot, Task task);
  void Finish(TreeSlot& slot, const Task& task, const absl::Status& status);

  const Devices devices_;
  ThreadPool& pool_;
  std::deque<TreeSlot> slots_;

  absl::Mutex mutex_;
  std::vector<TreeSlot*> idle_ ABSL_GUARDED_BY(mutex_);  // A stack, so light use opens few slots.
  std::deque<Task> waiting_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_TREE_EXECUTOR_H_
