#ifndef GRADKV_SERVER_PROTOCOL_CHECKPOINTS_CHECKPOINTS_H_
#define GRADKV_SERVER_PROTOCOL_CHECKPOINTS_CHECKPOINTS_H_

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "server/protocol/errands.h"
#include "server/protocol/homes/directory.h"
#include "server/protocol/key_creation.h"
#include "server/protocol/key_rounds.h"
#include "server/protocol/round_memory.h"

namespace gradkv {

// What the daemon that writes or reads a checkpoint works with.
struct CheckpointSite {
  Context& context;
  Errands& errands;
  const Directory& directory;
  const Store& store;
  KeyRounds& rounds;
  KeyCreation& creation;
  Residuals& residuals;
  const std::string& data_dir;
};

// What a checkpoint holds of the workers. Only an elastic job has the last two.
struct WorkersPlace {
  google::protobuf::Map<std::string, v1::BatchPosition> positions;
  google::protobuf::Map<std::string, int64_t> steps;
  std::optional<Field> state;
};

using SaveDone = absl::AnyInvocable<void(const absl::Status&) &&>;
using LoadDone = absl::AnyInvocable<void(absl::StatusOr<WorkersPlace>) &&>;

// What a set_optimizer has set aside for the key's next update.
using NextOptimizer = std::function<std::optional<Optimizer>(const std::string& key)>;

// Both run while no round does, and bring one piece after another to or from the daemons that hold
// it, so a table need not fit on this host.
void Save(const CheckpointSite& site, const std::string& folder, WorkersPlace place,
          NextOptimizer next_optimizer, SaveDone done);
void Load(const CheckpointSite& site, const std::string& folder, LoadDone done);

// A host's part in saves and loads, from the meeting of all workers until they are answered.
class Checkpoints {
 public:
  using Answer = absl::AnyInvocable<void(v1::Reply) &&>;

  explicit Checkpoints(const CheckpointSite& site) : site_(site) {}

  // `present` is all hosts' ranks in the round, in order. The first one's host does the work.
  void OnMet(const std::vector<CallPtr>& calls, std::span<const Rank> present, Answer answer);

  // What needs no turn: a replicated key, or residuals.
  void OnFetch(const Errands::Request& request);
  void OnResume(const Errands::Request& request);

 private:
  void AnswerIfResumed();

  const CheckpointSite site_;
  Answer answer_;
  std::optional<v1::Reply> reply_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_CHECKPOINTS_CHECKPOINTS_H_
