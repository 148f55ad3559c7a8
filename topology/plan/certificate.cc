#include "topology/plan/certificate.h"

#include <cstddef>
#include <utility>

#include "topology/plan/priced_routes.h"

namespace gradkv {

// Equal prices are already the best ones on most whole machines.
Certificate::Certificate(const Machine& machine) : machine_(machine) {
  Offer(std::vector<double>(machine.resources.size(), 1));
}

void Certificate::Offer(std::vector<double> prices) {
  const double cost = CostOf(machine_, PricedRoutes(machine_, prices).Cheapest(0), prices);
  if (cost <= 0) return;
  double bound = 0;
  for (size_t i = 0; i < prices.size(); ++i) {
    prices[i] /= cost;
    bound += prices[i] * machine_.resources[i].gbs;
  }
  if (bound < bound_gbs_ * (1 - 1e-12)) {
    bound_gbs_ = bound;
    prices_ = std::move(prices);
  }
}

}  // namespace gradkv
