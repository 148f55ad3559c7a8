#ifndef GRADKV_SERVER_PROTOCOL_CALL_ORDER_H_
#define GRADKV_SERVER_PROTOCOL_CALL_ORDER_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "server/protocol/call.h"

namespace gradkv {

// Says when each call may begin. A caller's calls begin at once and overlap, but for two cases:
// a save, load or commit runs alone, and those on one key that has homes run one after another.
class CallOrder {
 public:
  void Add(CallPtr call);

  // The next call that may begin, or null.
  CallPtr Next();

  // For a call from Next. False if it has to wait for its key, and will come from Next again.
  bool TakeTurn(const CallPtr& call);

  void OnAnswered(const Call& call);

 private:
  struct Caller {
    absl::flat_hash_set<uint64_t> begun;
    bool alone = false;  // Such a call has begun.
    std::deque<CallPtr> held;
    absl::flat_hash_map<std::string, std::deque<CallPtr>> turns;  // The first has the key.
  };

  void Admit(Caller& caller);

  absl::flat_hash_map<std::pair<Rank, uint64_t>, Caller> callers_;  // By rank and session.
  std::deque<CallPtr> ready_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_CALL_ORDER_H_
