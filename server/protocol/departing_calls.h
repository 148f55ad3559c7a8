#ifndef GRADKV_SERVER_PROTOCOL_DEPARTING_CALLS_H_
#define GRADKV_SERVER_PROTOCOL_DEPARTING_CALLS_H_

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "server/protocol/pending_calls.h"

namespace gradkv {

// Removes and returns the first leave or close whose rank has only such calls unanswered, or null.
inline CallPtr TakeFlushed(std::vector<CallPtr>& departing, const PendingCalls& calls) {
  const auto flushed = std::ranges::find_if(departing, [&](const CallPtr& call) {
    const size_t own = std::ranges::count(departing, call->rank, &Call::rank);
    return calls.CountOf(call->rank) == own;
  });
  if (flushed == departing.end()) return nullptr;
  CallPtr call = std::move(*flushed);
  departing.erase(flushed);
  return call;
}

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_DEPARTING_CALLS_H_
