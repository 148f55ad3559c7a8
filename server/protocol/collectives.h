#ifndef GRADKV_SERVER_PROTOCOL_COLLECTIVES_H_
#define GRADKV_SERVER_PROTOCOL_COLLECTIVES_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "server/protocol/checkpoints/checkpoints.h"
#include "server/protocol/exchanges.h"
#include "server/protocol/gathers.h"
#include "server/protocol/muster.h"
#include "server/protocol/round_memory.h"

namespace gradkv {

// The rounds that store nothing. An all-reduce or a barrier is one exchange. A broadcast or gather
// first meets to learn the shapes; then a broadcast is a sum in which only the root has weight, so
// that the tensor leaves the root's host once. A save or load meets, and is then left to
// Checkpoints.
class Collectives {
 public:
  Collectives(Context& context, Exchanges& exchanges, Gathers& gathers, RoundMemory& memory,
              Checkpoints& checkpoints)
      : context_(context),
        exchanges_(exchanges),
        gathers_(gathers),
        memory_(memory),
        checkpoints_(checkpoints) {}

  void Contribute(const CallPtr& call);
  void OnLocalRankLeft();

  // Between two steps of an elastic job, since a host may have had no part in the first.
  void RestartRounds();

  // The round that this host is in or will begin next, and whether a local rank has come to it.
  RoundId CurrentRound(peer::Header::Space space, const std::string& name) const;
  bool HasArrived(const RoundId& id, Rank rank) const;

  uint64_t completed() const { return completed_; }
  uint64_t begun() const { return begun_; }  // Since RestartRounds.

 private:
  struct Line {
    uint64_t round = 1;
    Muster muster;
  };
  using Shapes = std::map<Rank, TensorSpec>;

  void BeginIfReady(Line& line);
  void OnShapes(Line& line, const ExchangeOutcome& outcome);
  void Checkpoint(Line& line, const Shapes& shapes);
  absl::Status Broadcast(Line& line, const TensorSpec& tensor);
  absl::Status Gather(Line& line, const Shapes& shapes);
  void ConfirmGather(Line& line, v1::Reply for_root);
  void Finish(Line& line, absl::FunctionRef<v1::Reply(const Call&)> reply);

  Context& context_;
  Exchanges& exchanges_;
  Gathers& gathers_;
  RoundMemory& memory_;
  Checkpoints& checkpoints_;
  std::map<RoundId, Line> lines_;  // Exchanges in flight refer to them.
  uint64_t completed_ = 0;
  uint64_t begun_ = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_COLLECTIVES_H_
