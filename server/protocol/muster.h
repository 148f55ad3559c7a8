#ifndef GRADKV_SERVER_PROTOCOL_MUSTER_H_
#define GRADKV_SERVER_PROTOCOL_MUSTER_H_

#include <vector>

#include "server/protocol/call.h"
#include "server/protocol/context.h"
#include "server/protocol/exchanges.h"

namespace gradkv {

// This host's calls in one round, from the first until they are answered.
class Muster {
 public:
  // The call has its round set. Ends the job if it differs from those before it.
  void Add(Context& context, CallPtr call);

  // True once, as soon as every local rank that has not left is here: the round is to begin.
  bool Begin(Context& context);

  // The calls' tensors as inputs and their buffers as outputs. Needs a call.
  ExchangePlan Plan(const View& view) const;

  const std::vector<CallPtr>& calls() const { return calls_; }  // In order of rank.
  bool Has(Rank rank) const;

 private:
  std::vector<CallPtr> calls_;
  bool begun_ = false;
};

// The reply to a call whose round is complete.
v1::Reply RoundReply(const Call& call, double weight);

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_MUSTER_H_
