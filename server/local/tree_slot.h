#ifndef GRADKV_SERVER_LOCAL_TREE_SLOT_H_
#define GRADKV_SERVER_LOCAL_TREE_SLOT_H_

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "device/device.h"
#include "server/local/local_pass.h"
#include "topology/plan/tree.h"

namespace gradkv {

// The tree that a pass takes, and where on it the workers are.
struct Placement {
  const Tree* tree;
  std::span<const int> worker_gpus;
};

// The streams and scratch memory that carry one piece of a pass up a tree and down again. Devices
// never touch the workers' memory, only their own staging buffers. Not thread-safe.
//
// A piece crosses each link of its tree at most once in each direction.
class TreeSlot {
 public:
  static constexpr size_t kPieceBytes = size_t{256} << 10;

  struct Piece {
    const LocalPass* pass;
    Placement placement;
    size_t offset;
    size_t bytes;  // From one element to kPieceBytes.
  };

  // Takes nothing from a device until a piece needs it.
  explicit TreeSlot(const Devices& devices) : devices_(devices), lanes_(devices.size()) {}

  // Reads the piece's inputs and queues all its work. `done` is called as for Stream::Notify() when
  // every stream has finished. Only then may the slot start another piece.
  void Start(const Piece& piece, Stream::Callback done);

  // After a `done` with no error, writes the piece's outputs and result.
  void Deliver() const;

 private:
  // This slot's share of one device.
  struct Lane {
    DeviceMemory staging;
    DeviceMemory value;  // The subtree's reduction on the way up, and the total on the way down.
    DeviceMemory inbox;  // Children's values, until they are added.
    std::unique_ptr<Event> ready;  // Recorded when `value` is complete.
    std::unique_ptr<Stream> stream;

    // For the current piece.
    double weight = 0;  // Of the inputs behind `value`.
    bool has_output = false;
    bool feeds_output = false;  // Its own, or one further down.
  };

  const LocalPass& pass() const { return *piece_.pass; }
  const Tree& tree() const { return *piece_.placement.tree; }
  size_t elements() const { return piece_.bytes / ElementSize(pass().dtype); }
  int GpuOf(int worker) const;

  absl::Status OpenLanes();
  void StageInputs(int gpu);
  void StageSource();
  void ReduceAt(int gpu);
  void Broadcast();
  void Fetch(const Lane& from, Lane& to, std::byte* into) const;
  void NotifyWhenIdle(Stream::Callback done);

  const Devices& devices_;
  std::vector<Lane> lanes_;  // By GPU.
  Piece piece_{};
  std::vector<int> gpus_;  // Those of the piece's tree, parents before children.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_TREE_SLOT_H_
