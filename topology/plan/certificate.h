#ifndef GRADKV_TOPOLOGY_PLAN_CERTIFICATE_H_
#define GRADKV_TOPOLOGY_PLAN_CERTIFICATE_H_

#include <limits>
#include <vector>

#include "topology/machine.h"

namespace gradkv {

// Of the prices that it was offered, those that prove the lowest bound on a connected machine.
class Certificate {
 public:
  explicit Certificate(const Machine& machine);

  void Offer(std::vector<double> prices);

  double bound_gbs() const { return bound_gbs_; }

  // Scaled so that the cheapest tree costs 1.
  const std::vector<double>& prices() const { return prices_; }

 private:
  const Machine& machine_;
  std::vector<double> prices_;
  double bound_gbs_ = std::numeric_limits<double>::infinity();
};

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_PLAN_CERTIFICATE_H_
