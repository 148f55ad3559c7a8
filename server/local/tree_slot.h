#ifndef GRADKV_SERVER_LOCAL_TREE_SLOT_H_
#define GRADKV_SERVER_LOCAL_TREE_SLOT_H_

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "device/device.h"
#include "server/local/bundle.h"
#include "topology/machine.h"

namespace gradkv {

// The streams and scratch memory that carry one bundle up a tree and down again. Streams read and
// write the workers' device memory where it is. Whatever is in host memory enters and leaves at the
// root, through its staging buffer. Not thread-safe.
//
// A piece crosses each link of its tree at most once in each direction.
class TreeSlot {
 public:
  static constexpr size_t kStagingBytes = kScratchBytes / 2;

  // Takes nothing from a device until a bundle needs it.
  TreeSlot(const Devices& devices, const Grid<Route>& routes)
      : devices_(devices), routes_(routes), lanes_(devices.size()) {}

  // Returns whether the slot has all that the bundle needs. If not, Open() comes before Start().
  bool Load(Bundle bundle);

  // These two may block. One thread makes all calls of them, and it may Reserve() scratch memory
  // and a stream on a GPU while another uses the slot.
  absl::Status Open();
  absl::Status Reserve(int gpu);

  // Reads what the bundle has in host memory, and queues all its work. `done` is called as for
  // Stream::Notify() when every stream has finished. Only then may the slot load another bundle.
  void Start(Stream::Callback done);

  // After a `done` with no error, writes what goes to host memory.
  void Deliver() const;

 private:
  using Column = Bundle::Column;

  // What one GPU does in the current bundle.
  struct Role {
    std::vector<Column> inputs;
    std::vector<Column> outputs;
    bool feeds_output = false;  // Its own, or one further down.

    // The subtree's reduction on the way up, if it has inputs, and the total on the way down.
    std::optional<Column> value;
    std::optional<Column> staged;  // A copy of `value` in the staging buffer.
  };

  // This slot's share of one device.
  struct Lane : Role {
    DeviceMemory scratch;  // Room for the value, and then for children's until they are added.
    DeviceMemory staging;
    std::unique_ptr<Event> ready;  // Recorded when `value`, or `staged`, is complete.
    std::unique_ptr<Stream> stream;
    bool open = false;  // Set by Open(), so that Load() need not look at what Reserve() writes.
  };

  const Tree& tree() const { return bundle_->tree(); }
  Lane& root() { return lanes_[tree().root]; }
  Column Scratch(const Lane& lane, size_t index) const;
  Column PlaceForTotal(const Lane& lane) const;

  void AssignRoles();
  std::vector<int> GpusThatStage() const;
  void Upload();
  void ReduceAt(int gpu);
  void Broadcast();
  void SetValue(Lane& lane, Column value) const;
  void Stage(Lane& lane) const;
  Column Fetch(Lane& from, bool through_host, Lane& to, Column into) const;
  void NotifyWhenIdle(Stream::Callback done);

  const Devices& devices_;
  const Grid<Route>& routes_;
  std::vector<Lane> lanes_;                  // By GPU.
  std::map<Tree::Edge, bool> through_host_;  // For the links that have been opened.

  std::optional<Bundle> bundle_;
  std::vector<int> gpus_;  // Those of the bundle's tree, parents before children.
  size_t capacity_ = 0;    // Of that tree.
  bool from_host_ = false;
  bool to_host_ = false;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_LOCAL_TREE_SLOT_H_
