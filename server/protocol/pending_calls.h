#ifndef GRADKV_SERVER_PROTOCOL_PENDING_CALLS_H_
#define GRADKV_SERVER_PROTOCOL_PENDING_CALLS_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/protocol/actions.h"
#include "server/protocol/call.h"
#include "server/protocol/call_order.h"

namespace gradkv {

// The calls on this host that have not been answered. Each is answered exactly once.
class PendingCalls {
 public:
  PendingCalls(std::vector<Actions::Answer>& answers, CallOrder& order)
      : answers_(answers), order_(order) {}

  // False, and the call is refused, if its worker is still in a round of the same name.
  bool Add(const CallPtr& call);

  // Both do nothing for a call that has been answered. Refuse puts the call before the message.
  void Answer(Call& call, v1::Reply reply = {});
  void Refuse(Call& call, const absl::Status& status);

  CallPtr Find(uint64_t id) const;  // Null if it has been answered.
  bool empty() const { return calls_.empty(); }
  size_t CountOf(Rank rank) const;

  // Those for which `wanted` holds, in order of arrival.
  std::vector<CallPtr> Select(absl::FunctionRef<bool(const Call&)> wanted) const;

 private:
  using Seat = std::tuple<Rank, uint64_t, peer::Header::Space, std::string>;

  std::vector<Actions::Answer>& answers_;
  CallOrder& order_;
  absl::flat_hash_map<uint64_t, CallPtr> calls_;
  absl::flat_hash_set<Seat> seats_;
  absl::flat_hash_map<Rank, size_t> counts_;
};

// The reply to a call that failed, with the call named before the cause.
v1::Reply Refusal(const Call& call, const absl::Status& status);

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_PENDING_CALLS_H_
