#ifndef GRADKV_SERVER_PROTOCOL_KEY_CREATION_H_
#define GRADKV_SERVER_PROTOCOL_KEY_CREATION_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/protocol/exchanges.h"
#include "server/protocol/homes/directory.h"
#include "server/protocol/key_rounds.h"
#include "server/protocol/round_memory.h"

namespace gradkv {

// Init. The *supplier*, the lowest rank that has not left, creates a key by itself, so workers may
// init keys in any order:
//
//   1. Its host proposes the key to every daemon. Each reserves memory and votes.
//   2. If all agree, round 0 spreads the value, and the other ranks' calls are checked against it.
//   3. The hosts meet once more, so that when the supplier's call returns the key is everywhere.
//
// A reader is the supplier of any key that it creates, so two hosts may propose one name at once.
// A daemon that has voted for one proposal lets a later generation wait and refuses an earlier one,
// whose caller then waits for the winner.
class KeyCreation {
 public:
  KeyCreation(Context& context, const Store& store, Exchanges& exchanges, RoundMemory& memory,
              KeyRounds& rounds, const Directory& directory);

  void Init(const CallPtr& call);

  void OnProposal(HostId from, const peer::Message& message);
  void OnVote(HostId from, const peer::Message& message);
  void OnDecision(HostId from, const peer::Message& message);

  void OnDeparture();
  void OnDeleted(const std::string& name) { VoteOnWaiting(name); }

  // Whether the key is still on its way to this host's store, though another host may have it. If
  // so, `then` runs once it is there.
  bool IsSpreading(const RoundId& key) const { return offers_.contains(key.Line()); }
  void WhenSpread(const RoundId& key, Context::Then then);

  uint64_t NewGeneration();
  void NoteGeneration(uint64_t generation);  // Of a key that came in another way.

  // A load brings keys of its own. Between these two, readers can create none. Aborted if one is.
  absl::Status Freeze(uint64_t generation);
  void Thaw() { frozen_ = false; }

  // For a call that has waited too long for the supplier's. It fails alone.
  void GiveUp(Call& call);

 private:
  // A key that this host has proposed.
  struct Ballot {
    CallPtr call;
    size_t votes_missing;
    absl::Status refusal;
  };

  // A key that this host has been asked about, until it is refused or in the store.
  struct Offer {
    KeyDefinition definition;
    HostId proposer{};
    bool by_reader = false;
    bool voted = false;
    bool accepted = false;
    std::shared_ptr<StoredKey> key;  // If it was accepted, and this host has workers.
    std::vector<Context::Then> waiting;
  };

  // A refusal that a local rank has yet to get, because its own call came later.
  struct OwedRefusal {
    Rank rank;
    KeyDefinition definition;
    absl::Status status;
  };

  void Check(Call& call);
  void Advance(const std::string& name);
  void Propose(const CallPtr& call);
  bool IsProposed(const std::string& name) const;
  void VoteOnWaiting(const std::string& name);
  void Vote(const RoundId& id, Offer& offer);
  absl::Status Prepare(const RoundId& id, Offer& offer);
  absl::Status CheckGroup(const Offer& offer);
  void Refuse(const RoundId& id, const Offer& offer, const absl::Status& refusal);
  void Spread(const RoundId& id, const std::shared_ptr<StoredKey>& key);
  void Publish(const RoundId& id, CallPtr supplier);
  void Confirm(const std::string& name);

  Context& context_;
  const Store& store_;
  Exchanges& exchanges_;
  RoundMemory& memory_;
  KeyRounds& rounds_;
  const Directory& directory_;

  uint64_t last_generation_ = 0;
  bool frozen_ = false;
  std::optional<GroupCensus> census_;  // It may count keys that have gone, but misses none.
  std::map<std::string, std::vector<CallPtr>> waiting_;
  std::map<RoundId, Ballot> ballots_;
  std::map<RoundId, Offer> offers_;
  absl::flat_hash_map<std::string, std::vector<OwedRefusal>> owed_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_KEY_CREATION_H_
