#ifndef GRADKV_SERVER_PROTOCOL_EXCHANGES_H_
#define GRADKV_SERVER_PROTOCOL_EXCHANGES_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"
#include "server/protocol/call.h"
#include "server/protocol/chunk_window.h"
#include "server/protocol/context.h"
#include "server/protocol/groups.h"
#include "server/protocol/residuals.h"
#include "server/store/stored_key.h"

namespace gradkv {

// This host's part in one reduction among the hosts. With the default, empty tensor it is only a
// meeting: it ends when all hosts have begun it, and tells each the others' `shapes`.
struct ExchangePlan {
  struct Input {
    int worker;  // Its place on this host.
    Buffer data;
    double weight;  // Above 0.
  };
  struct Output {
    int worker;
    Buffer data;
  };

  RoundId id;
  Signature signature;
  Rank witness{};  // A local rank, to name if the hosts disagree.
  bool passive = false;
  int priority = 0;
  std::vector<Input> inputs;
  std::vector<peer::RankTensor> shapes;

  // Where the totals go. If there is a key they update its value, and the outputs get its new
  // value.
  std::shared_ptr<StoredKey> key;
  std::vector<Output> outputs;
  std::optional<Buffer> copy;
};

struct ExchangeOutcome {
  peer::Operation operation = peer::OPERATION_UNSPECIFIED;  // News only to a passive host.
  double weight = 0;
  std::vector<peer::RankTensor> shapes;
  std::optional<Optimizer> optimizer;      // Likewise.
  std::optional<Groups::Verdict> verdict;  // For a key in a group.
};

// The worker hosts' side of every exchange. Each chunk goes through these stages by itself:
//
//   reduce the local inputs -> encode -> partial to its owner -> total back -> decode
//   -> wait for the key's group -> update the key -> outputs
class Exchanges {
 public:
  using Done = absl::AnyInvocable<void(const ExchangeOutcome&) &&>;

  Exchanges(Context& context, Residuals& residuals, Groups& groups)
      : context_(context), residuals_(residuals), groups_(groups) {}

  // `done` runs in a later event, and not at all if the job fails. The caller finishes the key's
  // round.
  void Begin(ExchangePlan plan, Done done);

  void OnTotal(HostId from, const peer::Message& message, absl::Time now);

  // For this host's own sum of a chunk. If the chunk was sent straight from the one buffer that its
  // total is for, returns that part, which the caller fills before it sends the total. The sum has
  // just read those bytes, so this saves a pass over memory. Otherwise the result has no data.
  Buffer TakeInPlace(const RoundId& id, size_t chunk, size_t bytes);

  // For a passive host's exchange that no other host will join.
  void Abandon(const RoundId& id) { open_.erase(id); }

 private:
  struct Exchange;
  using Ptr = std::shared_ptr<Exchange>;

  void ReduceChunks(const Ptr& exchange);
  void Slide(const Ptr& exchange, absl::Time now);
  void ReduceChunk(const Ptr& exchange, size_t chunk);
  void Forward(const Ptr& exchange, size_t chunk, absl::Cord partial);
  void SendPartial(const Exchange& exchange, size_t chunk, const absl::Cord& partial);
  void Decode(const Ptr& exchange, HostId from, size_t chunk, absl::Cord total);
  void Accept(const Ptr& exchange, size_t chunk, absl::Cord total);
  void Stage(const Ptr& exchange, size_t chunk, absl::Cord total);
  void Apply(const Ptr& exchange, size_t chunk, absl::Cord total);
  void Deliver(const Ptr& exchange, size_t chunk, absl::Cord value);
  void FinishChunk(const Ptr& exchange);

  Context& context_;
  Residuals& residuals_;
  Groups& groups_;
  ChunkWindow window_{context_.view().owner_count()};
  absl::flat_hash_map<RoundId, Ptr> open_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_EXCHANGES_H_
