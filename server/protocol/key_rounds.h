#ifndef GRADKV_SERVER_PROTOCOL_KEY_ROUNDS_H_
#define GRADKV_SERVER_PROTOCOL_KEY_ROUNDS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/protocol/exchanges.h"
#include "server/protocol/homes/table_rounds.h"
#include "server/protocol/muster.h"
#include "server/protocol/round_memory.h"
#include "server/store/stored_key.h"

namespace gradkv {

// The rounds of keys on a host with workers: synchronous pushes, and deletion. Once the workers
// have all left the host is *passive*: it joins each key's next round at once, with weight 0, and
// so keeps what it has of the key current.
class KeyRounds {
 public:
  // `finished` is told of every round, after which the key may be gone from the store.
  KeyRounds(Context& context, Store& store, Exchanges& exchanges, TableRounds& tables,
            RoundMemory& memory, std::function<void(const std::string&)> finished)
      : context_(context),
        store_(store),
        exchanges_(exchanges),
        tables_(tables),
        memory_(memory),
        finished_(std::move(finished)) {}

  // Puts a key that has its value into the store, in place of any that no worker is using.
  void Adopt(const std::string& name, std::shared_ptr<StoredKey> key);

  // Each call fits its key.
  void Contribute(const CallPtr& call, const StoredKey& key);
  void Pull(const CallPtr& call, const StoredKey& key);
  void SetOptimizer(Call& call, StoredKey& key);

  void OnLocalRankLeft();

  // What SetOptimizer has set aside for the rank's next push.
  std::optional<Optimizer> NextOptimizer(const std::string& name, Rank rank) const;

  // The round that this host is in or will begin next, and whether a local rank has come to it.
  std::optional<RoundId> CurrentRound(const std::string& name) const;
  bool HasArrived(const std::string& name, Rank rank) const;

  uint64_t completed() const { return completed_; }

 private:
  struct Round {
    Muster muster;
    std::vector<CallPtr> pulls;
  };

  void BeginIfReady(const std::string& name);
  ExchangePlan PassivePlan(const std::string& name) const;
  void OnExchanged(const RoundId& id, bool passive, const ExchangeOutcome& outcome);
  void Finish(const RoundId& id, const ExchangeOutcome& outcome);
  void Remove(const RoundId& id);
  bool passive() {
    return !context_.view().elastic() && context_.departures().PresentOn(context_.self()) == 0;
  }

  Context& context_;
  Store& store_;
  Exchanges& exchanges_;
  TableRounds& tables_;
  RoundMemory& memory_;
  const std::function<void(const std::string&)> finished_;
  absl::flat_hash_map<std::string, Round> rounds_;
  absl::flat_hash_map<std::string, std::map<Rank, Optimizer>> next_optimizers_;
  uint64_t completed_ = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_KEY_ROUNDS_H_
