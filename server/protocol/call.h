#ifndef GRADKV_SERVER_PROTOCOL_CALL_H_
#define GRADKV_SERVER_PROTOCOL_CALL_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "server/protocol/ids.h"
#include "server/store/key_definition.h"
#include "server/store/memory_budget.h"
#include "tensor/buffer.h"
#include "tensor/spec.h"

namespace gradkv {

enum class Verb : uint8_t {
  // Rounds of a key, but for pushes of an asynchronous one.
  kInit,
  kPush,
  kPushPull,
  kPushRows,
  kDeleteRows,
  kDelete,
  // Rounds of a collective.
  kAllReduce,
  kBarrier,
  kBroadcast,
  kGather,
  kSave,
  kLoad,
  // On a key, but not rounds.
  kPull,
  kPullRows,
  kExportRows,
  kSetOptimizer,
  // The rest.
  kListKeys,
  kSnapshot,
  kGetBatch,
  kSupplyOrder,
  kNextStep,
  kCommit,
  kSupplyState,
  kLeave,
  kClose,
};

std::string_view Name(Verb verb);

// A client's request, checked for all that needs no knowledge of the job.
struct Call {
  bool is_round() const { return verb <= Verb::kLoad; }
  bool is_checkpoint() const { return verb == Verb::kSave || verb == Verb::kLoad; }
  bool is_departure() const { return verb == Verb::kLeave || verb == Verb::kClose; }
  bool by_reader() const { return Number(rank) < 0; }
  bool changes_state() const { return is_round() || verb == Verb::kSetOptimizer; }
  bool is_about_batches() const { return verb == Verb::kGetBatch || verb == Verb::kSupplyOrder; }
  bool is_about_steps() const { return verb >= Verb::kNextStep && verb <= Verb::kSupplyState; }
  bool runs_alone() const { return is_checkpoint() || (verb == Verb::kCommit && !abandon); }
  peer::Header::Space space() const;

  KeyDefinition definition() const { return {tensor, rule, table}; }  // For an init.

  std::string Describe() const;  // push of "w", round 212

  uint64_t id = 0;       // Unique in the job on this daemon.
  uint64_t session = 0;  // Tells apart the callers that have calls pending.
  Verb verb = Verb::kPull;
  Rank rank{-1};  // -1 for a reader.
  std::string name;
  TensorSpec tensor{DType::kFloat32, {0}};
  bool has_tensor = false;
  UpdateRule rule;               // But for an init, only `reduce` and `compression`.
  std::optional<RowInit> table;  // For the init of one.

  // For a set_optimizer. The protocol gives it to the push with which that takes effect.
  std::optional<Optimizer> optimizer;

  double weight = 1;
  int priority = 0;
  uint64_t retry_id = 0;
  int part = 0;  // For export_rows.
  Rank root{0};
  v1::GetBatch batch;
  v1::SupplyOrder order;
  v1::Snapshot snapshot;
  v1::Save checkpoint;  // For a load, only the folder.
  v1::NextStep next_step;
  bool abandon = false;  // For a commit.
  absl::Duration timeout;

  // A reader's, without its bytes, for a daemon that has to pass it on.
  std::shared_ptr<const v1::Request> request;

  // Both have the tensor's size, after the ids of a push_rows. They are lent until the call is
  // answered.
  Buffer input;                  // Empty if the weight is 0.
  std::optional<Buffer> output;  // For a push_pull or all_reduce.
  Reservation reservation;       // For `input`, where nothing else covers it.

  // The protocol's own notes.
  std::optional<RoundId> round;  // That it waits for.
  absl::Time arrival = absl::InfiniteFuture();
  absl::Time deadline = absl::InfiniteFuture();
  bool overdue = false;
};

using CallPtr = std::shared_ptr<Call>;

// What all the workers in an exchange must agree on.
struct Signature {
  static Signature Of(const Call& call);
  static absl::StatusOr<Signature> Parse(const peer::Signature& proto);

  peer::Signature ToProto() const;
  std::string ToString() const;  // all_reduce(float32[4], mean)
  bool operator==(const Signature&) const = default;

  peer::Operation operation = peer::OPERATION_BARRIER;
  TensorSpec tensor{DType::kFloat32, {0}};  // What moves in this exchange.
  Reduce reduce = Reduce::kSum;
  Rank root{0};
  Compression compression;
  std::optional<Optimizer> optimizer;  // If it changes with this round.
};

// For a reader that tries to change anything else.
absl::Status OnlyAsynchronous();

class View;

// The error that ends a job in which two workers made different calls in one round.
absl::Status Disagreement(const View& view, const RoundId& id, Rank rank,
                          const Signature& signature, Rank other_rank,
                          const Signature& other_signature);

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_CALL_H_
