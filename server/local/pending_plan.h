#ifndef GRADKV_SERVER_LOCAL_PENDING_PLAN_H_
#define GRADKV_SERVER_LOCAL_PENDING_PLAN_H_

#include <optional>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "topology/machine.h"
#include "topology/plan/plan.h"

namespace gradkv {

// A checked plan for the GPUs at these distinct places, whose trees keep the whole machine's
// places. FailedPrecondition if no routes connect them.
absl::StatusOr<TreePlan> PlanForGpus(const Machine& machine, const std::vector<int>& gpus);

// A plan that another thread may still be making. Thread-safe.
class PendingPlan {
 public:
  // The plan lasts as long as this object.
  using User = absl::AnyInvocable<void(const absl::StatusOr<TreePlan>&) &&>;

  // Once. Calls those who wait.
  void Set(absl::StatusOr<TreePlan> plan);

  // Calls `user` now, or else from Set().
  void Use(User user);

 private:
  absl::Mutex mutex_;
  std::optional<absl::StatusOr<TreePlan>> plan_;  // Set under the lock, and then never changed.
  std::vector<User> waiting_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_PENDING_PLAN_H_
