#include "server/batches/balancer.h"

#include <cmath>
#include <functional>
#include <queue>

namespace gradkv {
namespace {

// The weight of the newest report: a change of speed is mostly followed within ten steps.
constexpr double kResponsiveness = 0.25;

}  // namespace

void Balancer::Report(int rank, const v1::Pace& pace) {
  const double log_rate = std::log(static_cast<double>(pace.samples())) - std::log(pace.seconds());
  if (!std::isfinite(log_rate)) return;
  double& average = log_rates_.try_emplace(rank, log_rate).first->second;
  average += kResponsiveness * (log_rate - average);
}

std::optional<std::vector<int64_t>> Balancer::SizesFor(const Plan& plan, uint64_t pass,
                                                       int64_t step) {
  const std::pair id(pass, step);
  if (const auto found = splits_.find(id); found != splits_.end()) return found->second;
  if (splits_.size() == kStepsKept) {
    if (id < splits_.begin()->first) return std::nullopt;
    splits_.erase(splits_.begin());
  }
  return splits_[id] = Split(plan);
}

std::vector<int64_t> Balancer::Split(const Plan& plan) const {
  double typical = 0;  // For ranks that have not reported yet.
  for (const auto& [rank, log_rate] : log_rates_) {
    typical += log_rate / static_cast<double>(log_rates_.size());
  }
  std::vector<double> seconds_each(plan.caps.size(), 1);
  for (const auto& [rank, log_rate] : log_rates_) seconds_each[rank] = std::exp(typical - log_rate);

  // Each sample goes to the rank that would finish it first. Every rank's first two come before
  // that, so that even the slowest goes on being measured, and can compute batch statistics.
  using Offer = std::pair<double, size_t>;
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  for (size_t rank = 0; rank < plan.caps.size(); ++rank) offers.emplace(-1, rank);
  std::vector<int64_t> sizes(plan.caps.size());
  for (int64_t sample = 0; sample < plan.global_batch; ++sample) {
    const size_t rank = offers.top().second;
    offers.pop();
    if (++sizes[rank] < plan.caps[rank]) {
      const double finish = static_cast<double>(sizes[rank] + 1) * seconds_each[rank];
      offers.emplace(sizes[rank] == 1 ? 0 : finish, rank);
    }
  }
  return sizes;
}

}  // namespace gradkv
