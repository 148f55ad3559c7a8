#ifndef GRADKV_SERVER_PROTOCOL_CHUNK_SUMS_H_
#define GRADKV_SERVER_PROTOCOL_CHUNK_SUMS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/cord.h"
#include "server/protocol/call.h"
#include "server/protocol/context.h"
#include "server/protocol/round_memory.h"

namespace gradkv {

// The owner's side of every exchange: collects each host's partial of a chunk, adds them in order
// of host, and returns the total. This is all that a helper does.
class ChunkSums {
 public:
  ChunkSums(Context& context, RoundMemory& memory) : context_(context), memory_(memory) {}

  void OnPartial(HostId from, const peer::Message& message);

  // Collectives no longer wait for a host whose last worker has left.
  void OnHostInactive();

  // Drops what passive hosts had sent for a key's round that turned out to be its deletion.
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
    Reservation reservation;  // For a broadcast, which has no standing one.
  };

  using Sums = std::map<std::pair<RoundId, uint64_t>, Sum>;  // By round and chunk.

  absl::Status Agree(const RoundId& id, Rank rank, Signature signature, Sum& sum);
  void AddIfComplete(Sums::iterator entry);

  Context& context_;
  RoundMemory& memory_;
  Sums sums_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_CHUNK_SUMS_H_
