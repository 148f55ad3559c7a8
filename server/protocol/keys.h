#ifndef GRADKV_SERVER_PROTOCOL_KEYS_H_
#define GRADKV_SERVER_PROTOCOL_KEYS_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "server/protocol/checkpoints/checkpoints.h"
#include "server/protocol/checkpoints/staging.h"
#include "server/protocol/chunk_sums.h"
#include "server/protocol/errands.h"
#include "server/protocol/exchanges.h"
#include "server/protocol/homes/home.h"
#include "server/protocol/homes/home_calls.h"
#include "server/protocol/homes/table_rounds.h"
#include "server/protocol/key_creation.h"
#include "server/protocol/key_rounds.h"
#include "server/protocol/snapshots.h"

namespace gradkv {

// The parts of a job's protocol that use the store. It hands each call and errand to the one that
// is right for its kind of key.
class Keys {
 public:
  Keys(Context& context, Store& store, RoundMemory& memory, ChunkSums& sums, Exchanges& exchanges,
       const Groups& groups, std::string data_dir);

  // For the errands that only an elastic job has.
  void ServeStepsWith(std::function<void(Errands::Request)> serve) {
    serve_steps_ = std::move(serve);
  }

  void OnCall(const CallPtr& call);  // On a key, and not an init.
  void OnParcel(HostId from, peer::Message message, absl::Time now);

  // The round that holds up this one: itself, or that of another key in its group.
  // DeadlineExceeded if it waits for keys that its group does not have.
  absl::StatusOr<RoundId> Awaited(const RoundId& id) const;

  KeyRounds& rounds() { return rounds_; }
  const KeyRounds& rounds() const { return rounds_; }
  KeyCreation& creation() { return creation_; }
  Snapshots& snapshots() { return snapshots_; }
  Staleness& staleness() { return staleness_; }
  const Staleness& staleness() const { return staleness_; }
  Checkpoints& checkpoints() { return checkpoints_; }
  Staging& staging() { return staging_; }
  Errands& errands() { return errands_; }
  Turns& turns() { return turns_; }
  const CheckpointSite& site() const { return site_; }

 private:
  void OnHomeCall(const CallPtr& call, const std::shared_ptr<StoredKey>& stored);
  void Serve(Errands::Request request);
  void ServeKey(Errands::Request request);
  void OnRoundFinished(const std::string& name);

  Context& context_;
  Store& store_;
  const Groups& groups_;
  const std::string data_dir_;
  absl::Time now_;  // Of the latest parcel.
  std::function<void(Errands::Request)> serve_steps_;

  const Directory directory_{context_.view()};
  Errands errands_;
  Turns turns_;
  Staleness staleness_{context_};
  Home home_{context_, errands_, directory_, turns_, staleness_};
  HomeCalls home_calls_;
  TableRounds tables_{context_, errands_, directory_, turns_};
  Snapshots snapshots_{context_, store_};
  KeyRounds rounds_;
  KeyCreation creation_;
  const CheckpointSite site_;
  Checkpoints checkpoints_{site_};
  Staging staging_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_KEYS_H_
