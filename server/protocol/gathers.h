#ifndef GRADKV_SERVER_PROTOCOL_GATHERS_H_
#define GRADKV_SERVER_PROTOCOL_GATHERS_H_

#include <cstddef>
#include <map>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "server/protocol/call.h"
#include "server/protocol/context.h"

namespace gradkv {

// Moves the tensors of a gather straight to the root's host, once all hosts know their shapes.
class Gathers {
 public:
  using Done = absl::AnyInvocable<void(Buffer) &&>;

  explicit Gathers(Context& context) : context_(context) {}

  void SendPieces(const Call& call);

  // On the root's host. `done` gets the tensors, one after another in order of rank.
  absl::Status Collect(const RoundId& id, const std::map<Rank, TensorSpec>& shapes, Done done);

  void OnPiece(HostId from, peer::Message message);

 private:
  struct Collection {
    std::vector<std::pair<HostId, peer::Message>> early;  // Pieces that came before the shapes.
    std::map<Rank, Buffer> places;
    Buffer whole;
    Reservation reservation;
    size_t missing = 0;
    Done done;
  };

  void FinishIfWhole(const RoundId& id);

  Context& context_;
  absl::flat_hash_map<RoundId, Collection> collections_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_GATHERS_H_
