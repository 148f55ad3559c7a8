#ifndef GRADKV_CLIENT_CLIENT_H_
#define GRADKV_CLIENT_CLIENT_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/batches.h"
#include "client/future.h"
#include "client/options.h"
#include "client/results.h"
#include "client/steps.h"
#include "tensor/tensor.h"

namespace gradkv {

// One worker of a job. Thread-safe.
//
// A call that returns a Future blocks only for this worker's previous round of the same key or
// name. It has copied its input when it returns, unless that lies in an Empty() tensor, which is
// lent until the future is ready. Its output must stay alive and untouched until then.
//
// Any tensor may be in a GPU's memory: see TensorView::On. The call then comes after the work that
// is on the tensor's stream so far, and when its future is ready, its own work on the GPU is done.
//
// A call that does not fit its key fails alone and changes nothing. A lost worker, a round whose
// calls differ by rank, or one that times out ends a fixed job: every later call fails with the
// cause. An elastic job goes on, and its client reconnects by itself.
// In a forked child every call fails, and the parent's session is not disturbed.
class Client {
 public:
  // Returns when all the job's ranks have connected, or an elastic job has taken this worker in.
  static absl::StatusOr<std::unique_ptr<Client>> Connect(const ConnectOptions& options = {});

  // Closes, and writes to stderr what Close would have reported. A worker that an exception or
  // an early return takes out of its steps is lost instead, so that the job waits for another.
  ~Client();

  // In an elastic job these follow the latest StepStream::Next. Before it: 0, 1 and false.
  int rank() const;        // -1 for a reader.
  int world_size() const;  // 0 for a reader.
  bool is_leader() const;  // In a fixed job, rank 0.

  bool elastic() const;

  // Creates a key with rank 0's value, and waits for no other rank. If the key exists, only checks
  // that its shape, dtype and rule are these.
  absl::Status Init(const Key& key, ConstTensorView value, const InitOptions& options = {});

  // Contributes to the key's next round. Ready when this host has applied that round.
  Future<> Push(const Key& key, ConstTensorView x, const PushOptions& options = {});

  // One whole version of the key, which includes this worker's latest push.
  Future<> Pull(const Key& key, TensorView out, const CallOptions& options = {});
  Future<Tensor> Pull(const Key& key, const CallOptions& options = {});

  // Push and Pull, overlapped chunk by chunk. `out` may be `x`.
  Future<> PushPull(const Key& key, ConstTensorView x, TensorView out,
                    const PushOptions& options = {});

  // A round of the key that removes it, so every worker calls it.
  Future<> Delete(const Key& key, const CallOptions& options = {});

  // For a key or a table, from this worker's next push on. The optimizer's state is kept.
  Future<> SetOptimizer(const Key& key, const Optimizer& optimizer);

  // The same for lists of distinct keys. If one push or delete does not fit, none is sent.
  absl::Status Init(const std::vector<Key>& keys, const std::vector<ConstTensorView>& values,
                    const InitOptions& options = {});
  Future<> Push(const std::vector<Key>& keys, const std::vector<ConstTensorView>& xs,
                const PushOptions& options = {});
  Future<> Pull(const std::vector<Key>& keys, const std::vector<TensorView>& outs,
                const CallOptions& options = {});
  Future<> PushPull(const std::vector<Key>& keys, const std::vector<ConstTensorView>& xs,
                    const std::vector<TensorView>& outs, const PushOptions& options = {});
  Future<> Delete(const std::vector<Key>& keys, const CallOptions& options = {});
  Future<> SetOptimizer(const std::vector<Key>& keys, const Optimizer& optimizer);

  absl::StatusOr<std::vector<KeyInfo>> Keys();  // In order of name.

  // For a key in a Group: from this worker's latest push whose future is ready, if there is one.
  std::optional<GroupUpdate> LastUpdate(const Key& key) const;

  // Synchronous keys from one round. No keys means all of them.
  Future<KeySnapshot> Snapshot(const std::vector<Key>& keys = {},
                               const SnapshotOptions& options = {});

  // A table has a row of `width` elements for every int64 id. Ids may repeat, in any order.
  absl::Status InitTable(const Key& key, int64_t width, const TableOptions& options = {});
  Future<> PushRows(const Key& key, ConstTensorView ids, ConstTensorView rows,
                    const PushOptions& options = {});
  Future<> PullRows(const Key& key, ConstTensorView ids, TensorView out,
                    const CallOptions& options = {});
  Future<Tensor> PullRows(const Key& key, ConstTensorView ids, const CallOptions& options = {});
  Future<> DeleteRows(const Key& key, ConstTensorView ids, const CallOptions& options = {});
  Future<Rows> ExportRows(const Key& key, int part);  // From 0 to kTableParts - 1.

  // A checkpoint of all keys, tables and batch positions, under the daemon's --data-dir. Every
  // worker calls these. After Load, each name's stream, open or yet to be made, goes on from there.
  absl::Status Save(std::string_view folder, const CallOptions& options = {});
  absl::Status Load(std::string_view folder, const CallOptions& options = {});

  // In place. Needs no Init and stores nothing. A total weight of 0 gives zeros.
  Future<> AllReduce(std::string_view name, TensorView x, const AllReduceOptions& options = {});

  Future<> Barrier(const BarrierOptions& options = {});

  // The root's `x`, on every rank. The other ranks' `x` is not looked at.
  Future<Tensor> Broadcast(ConstTensorView x, const RootOptions& options = {});

  // On the root, every rank's `x`, each with its own shape; on the others, nothing.
  Future<std::vector<Tensor>> Gather(ConstTensorView x, const RootOptions& options = {});

  // A tensor that the daemon maps too, so that calls on it or on any part of it copy nothing. Over
  // TCP it is ordinary memory. It stays valid after Close. `gpu` is this process's CUDA ordinal.
  absl::StatusOr<Tensor> Empty(const Shape& shape, DType dtype = DType::kFloat32,
                               std::optional<int> gpu = std::nullopt);

  // This rank's share of each global batch. All ranks must give the same options.
  absl::StatusOr<std::unique_ptr<BatchStream>> Batches(std::string_view name,
                                                       const BatchOptions& options);

  // An elastic job's steps, from where the job stands in those of this name.
  absl::StatusOr<std::unique_ptr<StepStream>> Steps(std::string_view name,
                                                    const StepsOptions& options);

  // Declares state that is the same on all workers, such as a model that they update themselves.
  // Newcomers get the leader's, and checkpoints hold it. Every worker calls it before its steps.
  absl::Status ShareState(DumpState dump, RestoreState restore);

  // "Go on without me": waits for this worker's calls in flight, and from then on it counts with
  // weight 0 and no round waits for it. It can still pull.
  absl::Status Leave();

  // Waits for the calls in flight, and returns the job's failure, or else the first failure of a
  // future that nobody waited for.
  absl::Status Close();

 private:
  struct Impl;
  explicit Client(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace gradkv

#endif  // GRADKV_CLIENT_CLIENT_H_
