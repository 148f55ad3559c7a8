#ifndef GRADKV_SERVER_PROTOCOL_DEALER_H_
#define GRADKV_SERVER_PROTOCOL_DEALER_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/protocol/context.h"

namespace gradkv {

inline constexpr HostId kDealer{0};

// Shuffles each epoch once, and sends every host the global batches that it asks for.
class Dealer {
 public:
  explicit Dealer(Context& context) : context_(context) {}

  void OnBatchWanted(HostId from, peer::Message message);

 private:
  struct Order {
    int64_t size;
    uint64_t seed;
    Reservation reservation;
    std::vector<uint32_t> indices;
    bool ready = false;
    std::vector<std::pair<HostId, peer::Message>> waiting;
  };

  absl::Status CheckPlan(const peer::Message& wanted);
  absl::StatusOr<std::shared_ptr<Order>> OrderFor(const peer::Message& wanted);
  void Deal(HostId to, const peer::Message& wanted, std::span<const uint32_t> order,
            const absl::Status& refusal = absl::OkStatus());

  Context& context_;
  absl::flat_hash_map<RoundId, peer::BatchWanted> first_plans_;  // By name and pass.
  absl::flat_hash_map<std::string, std::deque<std::shared_ptr<Order>>> orders_;  // Oldest first.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_DEALER_H_
