#ifndef GRADKV_SERVER_PROTOCOL_HOMES_TABLE_ROUNDS_H_
#define GRADKV_SERVER_PROTOCOL_HOMES_TABLE_ROUNDS_H_

#include <map>
#include <memory>
#include <vector>

#include "server/protocol/errands.h"
#include "server/protocol/exchanges.h"
#include "server/protocol/homes/directory.h"
#include "server/protocol/homes/turns.h"
#include "server/store/stored_key.h"

namespace gradkv {

// The rows in a round of a synchronous table. While the hosts meet to agree on the round, each sums
// its workers' rows and sends every home its part. A home adds the parts in order of host, applies
// them, and only then answers. So when a host has all its answers, the round is applied everywhere.
class TableRounds {
 public:
  TableRounds(Context& context, Errands& errands, const Directory& directory, Turns& turns)
      : context_(context), errands_(errands), directory_(directory), turns_(turns) {}

  // With this host's calls, which are all push_rows or all delete_rows. A passive host has none.
  void Send(const RoundId& id, const StoredKey& key, const std::vector<CallPtr>& calls);

  // After Send. `done` runs when the round is applied everywhere, and not if the job fails.
  void OnAgreed(const RoundId& id, std::shared_ptr<StoredKey> key, const ExchangeOutcome& outcome,
                Context::Then done);

  void OnRows(Errands::Request request);

 private:
  struct Round {
    std::map<HostId, Errands::Request> parts;
    std::shared_ptr<StoredKey> key;  // With the next two, once the hosts have agreed.
    ExchangeOutcome outcome;
    Context::Then done;
  };

  void Distribute(const RoundId& id, double weight, int priority, std::vector<absl::Cord> parts);
  void ApplyIfComplete(const RoundId& id);
  void Apply(const RoundId& id);
  void Fail(const RoundId& id, const absl::Status& cause);

  Context& context_;
  Errands& errands_;
  const Directory& directory_;
  Turns& turns_;
  std::map<RoundId, Round> rounds_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_HOMES_TABLE_ROUNDS_H_
