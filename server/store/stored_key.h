#ifndef GRADKV_SERVER_STORE_STORED_KEY_H_
#define GRADKV_SERVER_STORE_STORED_KEY_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "gradkv/v1/checkpoint.pb.h"
#include "server/rows/row_table.h"
#include "server/store/custody.h"
#include "server/store/dense_value.h"
#include "server/store/key_definition.h"

namespace gradkv {

// What one host with workers has of a key: its definition and counters, and its value or this
// host's rows. Not thread-safe.
class StoredKey {
 public:
  // This host holds the `parts`. The budget outlives the result.
  static absl::StatusOr<std::shared_ptr<StoredKey>> Create(KeyDefinition definition,
                                                           uint64_t generation,
                                                           const PartSet& parts,
                                                           MemoryBudget& budget);

  const KeyDefinition& definition() const { return definition_; }
  const TensorSpec& spec() const { return definition_.tensor; }
  const UpdateRule& rule() const { return definition_.rule; }  // As it was created.
  uint64_t generation() const { return generation_; }

  DenseValue* value() const { return value_.get(); }  // Null if it is elsewhere, or for a table.
  RowTable* table() const { return table_.get(); }

  Custody& custody() { return custody_; }
  const Custody& custody() const { return custody_; }
  void DropValue();

  // Round 0 gives the key its first value.
  uint64_t next_round() const { return next_round_; }
  void FinishRound();  // Publishes the value's update, if the round had one.

  // The rounds, or at an asynchronous key's home the pushes, that the value has seen.
  uint64_t version() const { return next_round_ - 1 + pushes_; }

  const std::optional<Optimizer>& optimizer() const { return optimizer_; }
  absl::Status MakeRoomFor(const Optimizer& optimizer);
  absl::Status SetOptimizer(const Optimizer& optimizer);

  // What a round's result, or an asynchronous push, does to the value.
  DenseValue::Update BeginUpdate(double clip = 1);

  // The same for a table's distinct rows. The function is for any thread. If it succeeds, call
  // CountStep.
  using RowFunction = std::function<absl::Status(const RowList&)>;
  RowFunction RowUpdate() const { return RowUpdate(optimizer_, NextStep()); }
  RowFunction RowUpdate(const std::optional<Optimizer>& optimizer, uint64_t step) const;
  uint64_t NextStep() const;
  void CountStep();

  void FinishPush(uint64_t retry_id);  // Of an asynchronous dense key.

  // All but the name and the bytes.
  v1::checkpoint::Key ToRecord() const;
  absl::Status Restore(const v1::checkpoint::Key& record);
  void NoteRestoredState(const Fields& fields);

 private:
  StoredKey(KeyDefinition definition, uint64_t generation);

  const KeyDefinition definition_;
  const uint64_t generation_;
  std::unique_ptr<DenseValue> value_;
  std::unique_ptr<RowTable> table_;
  Custody custody_;

  uint64_t next_round_ = 0;
  uint64_t pushes_ = 0;
  std::optional<Optimizer> optimizer_;
  uint64_t steps_ = 0;
  std::string stepped_state_;  // The first name of the state that has seen those steps.
};

// A job's keys on one host. It outlives the job's run if that is kept.
using Store = std::map<std::string, std::shared_ptr<StoredKey>, std::less<>>;

}  // namespace gradkv

#endif  // GRADKV_SERVER_STORE_STORED_KEY_H_
