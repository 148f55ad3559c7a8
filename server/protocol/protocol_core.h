#ifndef GRADKV_SERVER_PROTOCOL_PROTOCOL_CORE_H_
#define GRADKV_SERVER_PROTOCOL_PROTOCOL_CORE_H_

#include <optional>
#include <string>

#include "absl/time/time.h"
#include "server/protocol/chunk_sums.h"
#include "server/protocol/collectives.h"
#include "server/protocol/context.h"
#include "server/protocol/exchanges.h"
#include "server/protocol/gathers.h"
#include "server/protocol/keys.h"
#include "server/protocol/round_memory.h"
#include "server/protocol/survey.h"
#include "server/protocol/watchdog.h"

namespace gradkv {

// The parts that a fixed job and each view of an elastic job have in common: keys and rounds.
struct ProtocolCore {
  ProtocolCore(View view, HostId self, Store& store, MemoryBudget& budget,
               absl::Duration progress_timeout, std::string data_dir);

  // Each is for whatever its caller has no part of its own for.
  void Dispatch(const CallPtr& call);
  void Receive(HostId from, peer::Message message, absl::Time now);
  void OnOverdue(Call& call);

  // Takes a call that has just come, to be begun in its turn.
  void Admit(const CallPtr& call, absl::Time now);
  void OnTaskDone(uint64_t task, const absl::Status& status);

  std::optional<RoundId> CurrentRound(peer::Header::Space space, const std::string& name) const;
  bool IsAbsent(const RoundId& id, Rank rank) const;
  bool IsWaitingInRound(Rank rank) const;

  Store& store;
  const absl::Duration progress_timeout;
  Context context;
  RoundMemory memory{context};
  Groups groups;
  Exchanges exchanges{context, memory.residuals(), groups};
  ChunkSums sums{context, memory, exchanges};
  Keys keys;
  Gathers gathers{context};
  Collectives collectives{context, exchanges, gathers, memory, keys.checkpoints()};
  Watchdog watchdog;
  Survey survey{context, keys};
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_PROTOCOL_CORE_H_
