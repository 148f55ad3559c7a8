#ifndef GRADKV_CLIENT_GPU_GPU_H_
#define GRADKV_CLIENT_GPU_GPU_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tensor/buffer.h"
#include "tensor/tensor.h"

// What cuda.h's handles point to.
struct CUctx_st;
struct CUevent_st;

namespace gradkv::client {

struct Driver;

// One GPU's primary context, and a stream of the client's own on it. Every call leaves the
// thread's current context as it was. Thread-safe. What it returns keeps it alive.
class Gpu : public std::enable_shared_from_this<Gpu> {
 public:
  using Event = std::shared_ptr<CUevent_st>;

  // Whatever keeps the other process from freeing what a handle names. It is held until the handle
  // is closed.
  using Tether = std::shared_ptr<const void>;

  // The ordinal of the GPU whose memory this is.
  static absl::StatusOr<int> Holding(const void* data);

  static absl::StatusOr<std::shared_ptr<Gpu>> Open(int ordinal);

  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  int ordinal() const { return ordinal_; }
  const std::string& uuid() const { return uuid_; }

  // Freeing the caller's memory first waits for the GPU, as cudaFree does, since any stream may
  // still be using it. The client knows when its own is idle.
  enum class User : uint8_t { kCaller, kClient };

  absl::StatusOr<Buffer> Allocate(size_t bytes) const;  // Zeroed, for the caller.
  absl::StatusOr<Buffer> OpenMemory(std::string_view handle, size_t bytes, User user,
                                    Tether tether) const;
  absl::StatusOr<Event> OpenEvent(std::string_view handle, Tether tether) const;

  // These only queue work on the caller's stream.
  absl::Status QueueCopy(std::byte* to, const std::byte* from, size_t bytes,
                         GpuStream stream) const;
  absl::Status QueueRecord(const Event& event, GpuStream stream) const;
  absl::Status QueueWait(const Event& event, GpuStream stream) const;

  bool IsPending(const Event& event) const;

  // These wait for the caller's work.
  absl::Status Await(GpuStream stream) const;
  absl::Status CopyToHost(std::byte* to, const std::byte* from, size_t bytes,
                          GpuStream stream) const;

  // These use the client's stream, and wait for that alone.
  absl::Status Copy(std::byte* to, const std::byte* from, size_t bytes) const;
  absl::Status CopyFromHost(std::byte* to, const std::byte* from, size_t bytes) const;

 private:
  Gpu(const Driver& cuda, int ordinal) : cuda_(cuda), ordinal_(ordinal) {}

  // Runs `call`, which returns a CUresult, with the context current.
  absl::Status Run(std::string_view what, absl::FunctionRef<int()> call) const;

  // The same for giving something back, which may fail harmlessly while the process exits.
  void Free(absl::FunctionRef<int()> call) const;

  const Driver& cuda_;
  const int ordinal_;
  int device_ = 0;
  std::string uuid_;
  CUctx_st* context_ = nullptr;
  GpuStream stream_ = nullptr;
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_GPU_GPU_H_
