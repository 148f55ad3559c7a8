#ifndef GRADKV_SERVER_PROTOCOL_DEALER_H_
#define GRADKV_SERVER_PROTOCOL_DEALER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/batches/balancer.h"
#include "server/batches/order.h"
#include "server/protocol/call.h"
#include "server/protocol/context.h"
#include "server/protocol/supplied_orders.h"

namespace gradkv {

// The host that deals a plan. A supplied order stays on its supplier's host.
HostId DealerOf(const View& view, const Plan& plan);

// Shuffles each epoch once, and sends every host the global batches that it asks for.
class Dealer {
 public:
  explicit Dealer(Context& context) : context_(context) {}

  void Supply(const CallPtr& call);

  // The epoch whose order the supplier must give before this step can be dealt.
  std::optional<int64_t> AwaitedOrder(const RoundId& pass, const Plan& plan, int64_t step);

  void OnBatchWanted(HostId from, const peer::Message& message);
  void OnPaceReport(HostId from, const peer::Message& message);
  void OnDeparture();

 private:
  struct Want {
    HostId from;
    RoundId pass;
    Plan plan;
    int64_t step;

    // Once it can be dealt.
    std::vector<int64_t> sizes;
    SuppliedOrders::ByEpoch orders;
    peer::GlobalBatch result;
  };

  // All that belongs to one name. One task at a time deals for it, off the event loop.
  struct Table {
    std::vector<Want> wants;
    bool dealing = false;
    std::shared_ptr<RecentOrders> shuffles = std::make_shared<RecentOrders>();  // The task's own.
    Reservation reservation;                                                    // For those.
    SuppliedOrders supplied;
    Balancer balancer;
  };

  absl::Status Accept(Table& table, const RoundId& pass, const peer::BatchWanted& wanted,
                      const Plan& plan);
  absl::StatusOr<bool> Prepare(Table& table, Want& want);  // False if it must wait.
  void DealWhatIsReady(Table& table);
  void Answer(Want& want, const absl::Status& refusal = absl::OkStatus());

  Context& context_;
  absl::flat_hash_map<RoundId, peer::BatchWanted> first_plans_;  // By name and pass.
  Reservation plans_reservation_;
  size_t plans_bytes_ = 0;
  std::map<std::string, Table> tables_;  // Never erased: tasks refer to them.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_DEALER_H_
