#include "server/local/plan_cache.h"

#include <cstddef>

namespace gradkv {

std::shared_ptr<PendingPlan> PlanCache::For(const std::set<int>& gpus) {
  constexpr size_t kMostPlans = 256;
  const absl::MutexLock lock(mutex_);
  if (const auto known = plans_.find(gpus); known != plans_.end()) return known->second;
  if (plans_.size() == kMostPlans) plans_.clear();
  auto plan = plans_[gpus] = std::make_shared<PendingPlan>();
  planner_.Submit(
      [this, plan, gpus] { plan->Set(PlanForGpus(machine_, {gpus.begin(), gpus.end()})); });
  return plan;
}

}  // namespace gradkv
