#ifndef GRADKV_SERVER_PROTOCOL_KEY_ROUNDS_H_
#define GRADKV_SERVER_PROTOCOL_KEY_ROUNDS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/protocol/exchanges.h"
#include "server/protocol/muster.h"
#include "server/protocol/round_memory.h"
#include "server/store/stored_key.h"

namespace gradkv {

// Push, pull and delete on a host with workers. Once they have all left the host is *passive*: it
// joins each key's next round at once, with weight 0, and so keeps its replica current.
class KeyRounds {
 public:
  // `deleted` is told when a key has gone from the store.
  KeyRounds(Context& context, Store& store, Exchanges& exchanges, RoundMemory& memory,
            std::function<void(const std::string&)> deleted)
      : context_(context),
        store_(store),
        exchanges_(exchanges),
        memory_(memory),
        deleted_(std::move(deleted)) {}

  // Puts a key that has its first value into the store.
  void Adopt(const std::string& name, std::shared_ptr<StoredKey> key);

  void Contribute(const CallPtr& call);  // A push, push_pull or delete.
  void Pull(const CallPtr& call);
  void OnLocalRankLeft();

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
  void Finish(const RoundId& id, const ExchangeOutcome& outcome);
  bool passive() { return context_.departures().PresentOn(context_.self()) == 0; }

  Context& context_;
  Store& store_;
  Exchanges& exchanges_;
  RoundMemory& memory_;
  const std::function<void(const std::string&)> deleted_;
  absl::flat_hash_map<std::string, Round> rounds_;
  uint64_t completed_ = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_KEY_ROUNDS_H_
