#ifndef GRADKV_DEVICE_DEVICE_H_
#define GRADKV_DEVICE_DEVICE_H_

// What the trees need of a GPU, with CUDA's rules. Devices of one kind work together; the two kinds
// do not mix. Memory, events and streams must not outlive their device.

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tensor/dtype.h"
#include "tensor/kernels.h"

namespace gradkv {

// Uninitialized at first. It must be kept until the work that uses it has finished.
using DeviceMemory = std::shared_ptr<std::byte>;

// output = Σ scale·data, over `count` elements of any alignment. The output may be the very memory
// of a term.
struct Sum {
  static constexpr size_t kMaxTerms = 8;

  size_t count;
  absl::InlinedVector<Term, kMaxTerms> terms;  // From 1 to kMaxTerms.
  std::byte* output;
};

// A point in a stream's work, for other streams to wait for.
class Event {
 public:
  virtual ~Event() = default;
};

// Work that runs in order, after the calls that queue it have returned. One thread at a time may
// use a stream or an event. An error shows in the next Notify(); until then the stream's work may
// be skipped, but streams that wait for it do not hang.
class Stream {
 public:
  using Callback = absl::AnyInvocable<void(absl::Status) &&>;

  // Waits for the queued work.
  virtual ~Stream() = default;

  // Between this device's memory and any device's staging memory, or to this device's memory from
  // that of one that it reaches. The ranges do not overlap.
  virtual void Copy(const std::byte* from, size_t bytes, std::byte* to) = 0;

  // Combine(), to the bit, in this device's memory. The sums share launches and run in any order.
  virtual void Add(DType dtype, std::span<const Sum> sums) = 0;

  // Moves `event`, which is this device's, to the end of the work queued so far.
  virtual void Record(Event& event) = 0;

  // Holds later work until the point where `event` is now, if it has been recorded at all. A later
  // Record() changes nothing. The event may be any device's.
  virtual void Wait(const Event& event) = 0;

  // Calls `done` once, on any thread, when the work queued so far has finished or failed. `done`
  // must not block, or use or destroy anything of any device.
  virtual void Notify(Callback done) = 0;
};

// Thread-safe.
class Device {
 public:
  virtual ~Device() = default;

  // Only streams may read and write it.
  virtual absl::StatusOr<DeviceMemory> Allocate(size_t bytes) = 0;

  // Host memory that streams can copy to and from without blocking their caller.
  virtual absl::StatusOr<DeviceMemory> AllocateStaging(size_t bytes) = 0;

  virtual absl::StatusOr<std::unique_ptr<Event>> CreateEvent() = 0;
  virtual absl::StatusOr<std::unique_ptr<Stream>> CreateStream() = 0;

  // Whether this device's streams can copy from `peer`'s memory. Asking is what makes it possible.
  virtual bool Reaches(const Device& peer) = 0;
};

// By GPU number.
using Devices = std::vector<std::unique_ptr<Device>>;

}  // namespace gradkv

#endif  // GRADKV_DEVICE_DEVICE_H_
