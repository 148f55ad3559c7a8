#ifndef GRADKV_SERVER_BATCHES_BALANCER_H_
#define GRADKV_SERVER_BATCHES_BALANCER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "server/batches/plan.h"

namespace gradkv {

// Splits global batches so that all ranks take equally long, from the paces that they report.
class Balancer {
 public:
  // How many steps' splits are remembered for hosts that are behind.
  static constexpr size_t kStepsKept = 4096;

  // Ignores a pace that is no positive, finite rate.
  void Report(int rank, const v1::Pace& pace);

  // The same for every host that asks about a step. Nothing if that has been forgotten.
  std::optional<std::vector<int64_t>> SizesFor(const Plan& plan, uint64_t pass, int64_t step);

 private:
  std::vector<int64_t> Split(const Plan& plan) const;

  std::map<int, double> log_rates_;  // Averaged as logarithms, so that one stall counts for little.
  std::map<std::pair<uint64_t, int64_t>, std::vector<int64_t>> splits_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_BATCHES_BALANCER_H_
