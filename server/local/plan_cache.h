#ifndef GRADKV_SERVER_LOCAL_PLAN_CACHE_H_
#define GRADKV_SERVER_LOCAL_PLAN_CACHE_H_

#include <map>
#include <memory>
#include <set>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "server/local/pending_plan.h"
#include "server/local/thread_pool.h"
#include "topology/machine.h"

namespace gradkv {

// The plans for sets of one machine's GPUs, by their places. Thread-safe.
class PlanCache {
 public:
  explicit PlanCache(Machine machine) : machine_(std::move(machine)) {}

  const Machine& machine() const { return machine_; }

  // Quick, because a new plan is made on another thread.
  std::shared_ptr<PendingPlan> For(const std::set<int>& gpus);

 private:
  const Machine machine_;
  absl::Mutex mutex_;
  std::map<std::set<int>, std::shared_ptr<PendingPlan>> plans_ ABSL_GUARDED_BY(mutex_);
  ThreadPool planner_{1};  // Of its own, so that planning holds up no other job's passes.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_PLAN_CACHE_H_
