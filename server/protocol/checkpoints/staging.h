#ifndef GRADKV_SERVER_PROTOCOL_CHECKPOINTS_STAGING_H_
#define GRADKV_SERVER_PROTOCOL_CHECKPOINTS_STAGING_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/protocol/checkpoints/checkpoints.h"
#include "server/protocol/chunk_sums.h"
#include "server/protocol/homes/turns.h"
#include "server/protocol/snapshots.h"

namespace gradkv {

// Every daemon's side of a load: the new keys, built beside those that they will replace.
class Staging {
 public:
  Staging(const CheckpointSite& site, RoundMemory& memory, ChunkSums& sums, Turns& turns,
          Snapshots& snapshots)
      : site_(site), memory_(memory), sums_(sums), turns_(turns), snapshots_(snapshots) {}

  void OnStage(Errands::Request request) { waiting_ = std::move(request); }
  void OnInstall(const Errands::Request& request);
  void OnConclude(const Errands::Request& request);

  // After every event, since a passive host may still be in the workers' last rounds. True if it
  // has done something.
  bool StageIfCaughtUp();

 private:
  absl::Status Stage(const Letter& letter);
  absl::Status InstallResiduals(const Errands::Request& request, Fields fields);
  absl::Status InstallKey(const Errands::Request& request, Fields fields);

  const CheckpointSite site_;
  RoundMemory& memory_;
  ChunkSums& sums_;
  Turns& turns_;
  Snapshots& snapshots_;

  std::optional<Errands::Request> waiting_;
  uint64_t generation_ = 0;
  std::map<std::string, std::shared_ptr<StoredKey>> keys_;  // With null keys on a helper.
  std::optional<Residuals> all_reduces_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_CHECKPOINTS_STAGING_H_
