#include "server/protocol/supplied_orders.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace gradkv {
namespace {

constexpr size_t kAlwaysKept = 3;
constexpr size_t kBytesKept = size_t{64} << 20;

size_t Footprint(const SuppliedOrders::Order& order) {
  constexpr size_t kBookkeeping = 128;
  return kBookkeeping + (order.indices.size() * sizeof(int64_t));
}

}  // namespace

void SuppliedOrders::Add(uint64_t pass, int64_t epoch, std::shared_ptr<const Order> order) {
  const size_t bytes = Footprint(*order);
  if (orders_.try_emplace({pass, epoch}, std::move(order)).second) bytes_ += bytes;
  while (orders_.size() > kAlwaysKept && bytes_ > kBytesKept) {
    bytes_ -= Footprint(*orders_.extract(orders_.begin()).mapped());
  }
}

std::optional<int64_t> SuppliedOrders::FirstAwaited(uint64_t pass, EpochRange epochs) const {
  if (orders_.empty()) return epochs.first;
  const auto [newest_pass, newest_epoch] = orders_.rbegin()->first;
  if (pass > newest_pass) return epochs.first;
  if (pass < newest_pass || epochs.last <= newest_epoch) return std::nullopt;
  return std::max(epochs.first, newest_epoch + 1);
}

absl::StatusOr<SuppliedOrders::ByEpoch> SuppliedOrders::Find(uint64_t pass, EpochRange epochs,
                                                             int64_t size) const {
  ByEpoch found;
  for (int64_t epoch = epochs.first; epoch <= epochs.last; ++epoch) {
    const auto order = orders_.find({pass, epoch});
    if (order == orders_.end()) {
      return absl::FailedPreconditionError(absl::StrCat(
          "the root has gone on past epoch ", epoch, ", whose order it skipped or is forgotten"));
    }
    if (std::ssize(order->second->indices) != size) {
      return absl::InvalidArgumentError(absl::StrCat("the order of epoch ", epoch, " has ",
                                                     order->second->indices.size(),
                                                     " entries, but size is ", size));
    }
    found[epoch] = order->second;
  }
  return found;
}

}  // namespace gradkv
