#ifndef GRADKV_DEVICE_DEVICE_H_
#define GRADKV_DEVICE_DEVICE_H_

// What the trees need of a GPU, with CUDA's rules. Devices of one kind work together; the two kinds
// do not mix. Memory, events and streams must not outlive their device.

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tensor/dtype.h"
#include "tensor/kernels.h"

namespace gradkv {

// Uninitialized at first. It must be kept until the work that uses it has finished.
using DeviceMemory = std::shared_ptr<std::byte>;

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

  static constexpr size_t kMaxTerms = 8;

  // Waits for the queued work.
  virtual ~Stream() = default;

  // Between this device's memory and staging memory, or from any device's memory to this one's.
  // The ranges do not overlap.
  virtual void Copy(const std::byte* from, size_t bytes, std::byte* to) = 0;

  // Combine(), to the bit, for 2 to kMaxTerms terms in this device's memory.
  virtual void Add(DType dtype, size_t count, std::span<const Term> terms, std::byte* output) = 0;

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
};

// By GPU number.
using Devices = std::vector<std::unique_ptr<Device>>;

}  // namespace gradkv

#endif  // GRADKV_DEVICE_DEVICE_H_
