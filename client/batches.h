#ifndef GRADKV_CLIENT_BATCHES_H_
#define GRADKV_CLIENT_BATCHES_H_

// What Client::Batches takes and gives. docs/batches.md explains the modes.

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tensor/tensor.h"

namespace gradkv {

// What becomes of an epoch's last global batch if it is short.
enum class Tail : uint8_t {
  kPad,    // Filled up to a multiple of the world size.
  kDrop,   // Cut down to one.
  kExact,  // Left as it is. A rank that gets nothing pushes with weight 0.
  kWrap,   // Filled with the next epoch's first samples.
};

enum class Deal : uint8_t {
  kStrided,  // One sample to each rank in turn.
  kBlock,    // A contiguous part of the epoch to each rank.
  kSame,     // The whole global batch to every rank.
};

struct BatchOptions {
  int64_t size = 0;          // Samples in an epoch.
  int64_t global_batch = 0;  // Samples in one step, over all ranks.
  uint64_t seed = 0;
  std::optional<int64_t> epochs = 1;  // The end, also after Restore. With none there is no end.
  bool shuffle = true;
  Tail tail = Tail::kPad;
  Deal deal = Deal::kStrided;

  std::vector<int64_t> batch_sizes;  // One per rank, instead of an even split of `global_batch`.

  // Split by the ranks' speeds. A step's time is that between two calls of Next, less what the
  // calling thread spent waiting in gradkv.
  bool balance = false;
  std::vector<int64_t> max_batch_sizes;  // For `balance`: one for all ranks, or one each.

  // With a root, Batches waits for all ranks, and only the root's `size`, `order` and `load` count.
  std::optional<int> root;
  std::function<std::vector<int64_t>(int64_t epoch)> order;  // `size` indices.
  // Tensors with a row for each index of the global batch. Each rank gets its own rows.
  std::function<std::vector<Tensor>(std::span<const int64_t> indices)> load;

  std::optional<absl::Duration> timeout;  // For waiting for the root.

  bool resumable = true;  // False keeps it out of Save and Load, as suits an evaluation pass.
};

// This rank's part of one global batch.
struct Batch {
  int64_t step = 0;   // From 0, since the stream was made or last moved.
  int64_t epoch = 0;  // That the batch begins in.
  std::vector<int64_t> indices;
  int64_t padding = 0;      // How many of the last indices only fill up the epoch.
  int64_t global_size = 0;  // Indices over all ranks.

  double previous_epoch_detail = 0;  // Epochs done before it, with their fraction.
  double epoch_detail = 0;           // And after it.
  bool is_new_epoch = false;         // It finishes an epoch.

  std::vector<Tensor> arrays;  // This rank's rows of what the root's `load` returned.
};

// Where a run stands. It is the same on every rank, and holds at any world size, batch size, tail
// and deal.
struct BatchPosition {
  int64_t size = 0;
  uint64_t seed = 0;
  int64_t epoch = 0;
  std::vector<std::pair<int64_t, int64_t>> left;  // [begin, end) in the epoch's order. None: all.

  bool operator==(const BatchPosition&) const = default;
};

// For one thread at a time. Every rank moves its stream in the same way.
class BatchStream {
 public:
  virtual ~BatchStream() = default;

  // Nothing after the last. After an error the same batch comes next.
  virtual absl::StatusOr<std::optional<Batch>> Next() = 0;

  // From where it was made or last moved to its end. 2^62 if it has none.
  virtual int64_t steps() const = 0;

  // Moves to the start of `epoch`, and ends after that one. A position inside the epoch is kept if
  // it was just restored, or if a wrapped batch led there.
  virtual absl::Status SetEpoch(int64_t epoch) = 0;

  virtual BatchPosition position() const = 0;  // After the latest batch.
  virtual absl::Status Restore(const BatchPosition& position) = 0;
};

}  // namespace gradkv

#endif  // GRADKV_CLIENT_BATCHES_H_
