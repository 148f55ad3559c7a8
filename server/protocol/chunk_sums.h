#ifndef GRADKV_SERVER_PROTOCOL_CHUNK_SUMS_H_
#define GRADKV_SERVER_PROTOCOL_CHUNK_SUMS_H_

#include <climits>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/cord.h"
#include "server/protocol/call.h"
#include "server/protocol/context.h"
#include "server/protocol/exchanges.h"
#include "server/protocol/round_memory.h"
#include "tensor/kernels.h"

namespace gradkv {

// The owner's side of every exchange: collects each host's partial of a chunk, adds them in order
// of host, and returns the total. This is all that a helper does.
class ChunkSums {
 public:
  ChunkSums(Context& context, RoundMemory& memory, Exchanges& exchanges)
      : context_(context), memory_(memory), exchanges_(exchanges) {}

  void OnPartial(HostId from, const peer::Message& message);

  // Collectives no longer wait for a host whose last worker has left.
  void OnHostInactive();

  // Drops what passive hosts had sent for the next round of a key that has gone.
  void Forget(const RoundId& key);

 private:
  struct Partial {
    double weight;
    absl::Cord data;
    std::vector<peer::RankTensor> shapes;
  };

  struct Sum {
    std::optional<Signature> signature;  // Unknown while only passive hosts have spoken.
    Rank witness{};                      // Who gave the signature.
    std::map<HostId, Partial> partials;
    int priority = INT_MIN;
    Reservation reservation;  // For a broadcast, which has no standing one.
  };

  using Sums = std::map<std::pair<RoundId, uint64_t>, Sum>;  // By round and chunk.

  absl::Status Agree(const RoundId& id, const peer::Partial& partial, Signature signature,
                     Sum& sum);
  void AddIfComplete(Sums::iterator entry);

  // Each sets the message's data to the total, and sends it.
  void AddPlain(Sum sum, std::vector<CordTerm> terms, peer::Message message);
  void AddEncoded(Sum sum, std::vector<CordTerm> terms, peer::Message message);
  void SendTotal(const Sum& sum, const peer::Message& message);

  Context& context_;
  RoundMemory& memory_;
  Exchanges& exchanges_;
  Sums sums_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_CHUNK_SUMS_H_
