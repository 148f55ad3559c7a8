#ifndef GRADKV_SERVER_PROTOCOL_SUPPLIED_ORDERS_H_
#define GRADKV_SERVER_PROTOCOL_SUPPLIED_ORDERS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "server/batches/dealing.h"
#include "server/store/memory_budget.h"

namespace gradkv {

// The orders that a worker has supplied for one name: the last three, and older ones while they
// are small, because nothing says how far behind another rank may be.
class SuppliedOrders {
 public:
  struct Order {
    std::vector<int64_t> indices;
    Reservation reservation;
  };
  using ByEpoch = std::map<int64_t, std::shared_ptr<const Order>>;

  // A repeat is ignored, since steps may have been dealt from the first.
  void Add(uint64_t pass, int64_t epoch, std::shared_ptr<const Order> order);

  // The first of these epochs that has yet to be supplied.
  std::optional<int64_t> FirstAwaited(uint64_t pass, EpochRange epochs) const;

  // An error if one was skipped or forgotten, or does not have `size` entries.
  absl::StatusOr<ByEpoch> Find(uint64_t pass, EpochRange epochs, int64_t size) const;

 private:
  std::map<std::pair<uint64_t, int64_t>, std::shared_ptr<const Order>> orders_;
  size_t bytes_ = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_SUPPLIED_ORDERS_H_
