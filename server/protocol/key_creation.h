#ifndef GRADKV_SERVER_PROTOCOL_KEY_CREATION_H_
#define GRADKV_SERVER_PROTOCOL_KEY_CREATION_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/protocol/exchanges.h"
#include "server/protocol/key_rounds.h"
#include "server/protocol/round_memory.h"

namespace gradkv {

// Init. The *supplier*, the lowest rank that has not left, creates a key by itself, so workers may
// init keys in any order:
//
//   1. Its host proposes the key to every daemon. Each reserves memory and votes.
//   2. If all agree, round 0 spreads the value, and the other ranks' calls are checked against it.
//   3. The hosts meet once more, so that when the supplier's call returns the key is everywhere.
class KeyCreation {
 public:
  KeyCreation(Context& context, const Store& store, Exchanges& exchanges, RoundMemory& memory,
              KeyRounds& rounds);

  void Init(const CallPtr& call);

  void OnProposal(HostId from, const peer::Message& message);
  void OnVote(HostId from, const peer::Message& message);
  void OnDecision(HostId from, const peer::Message& message);

  void OnDeparture();
  void OnDeleted(const std::string& name);

  // For a call that has waited too long for the supplier's. It fails alone.
  void GiveUp(Call& call);

 private:
  struct Definition {
    TensorSpec tensor;
    UpdateRule rule;
    bool operator==(const Definition&) const = default;
  };

  // A key that this host has proposed.
  struct Ballot {
    CallPtr call;
    size_t votes_missing;
    absl::Status refusal;
  };

  // A key that this host has been asked about.
  struct Offer {
    Definition definition;
    Reservation value;
    bool voted = false;
    HostId proposer{};
  };

  // A refusal that a local rank has yet to get, because its own call came later.
  struct OwedRefusal {
    Rank rank;
    Definition definition;
    absl::Status status;
  };

  void Check(Call& call);
  void Advance(const std::string& name);
  void Propose(const CallPtr& call);
  void Vote(const RoundId& id, Offer& offer);
  void Refuse(const RoundId& id, const Definition& definition, const absl::Status& refusal);
  void Spread(const RoundId& id, Offer offer);
  void Publish(const RoundId& id, std::shared_ptr<StoredKey> key, CallPtr supplier);

  Context& context_;
  const Store& store_;
  Exchanges& exchanges_;
  RoundMemory& memory_;
  KeyRounds& rounds_;

  uint64_t last_generation_ = 0;
  std::map<std::string, std::vector<CallPtr>> waiting_;
  absl::flat_hash_map<RoundId, Ballot> ballots_;
  std::map<RoundId, Offer> offers_;
  absl::flat_hash_map<std::string, std::vector<OwedRefusal>> owed_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_KEY_CREATION_H_
