#ifndef GRADKV_TESTS_DOUBLES_SIMULATED_GPU_H_
#define GRADKV_TESTS_DOUBLES_SIMULATED_GPU_H_

// What a test can do with the simulated GPUs besides calling CUDA and NCCL. Their rules and
// switches are in docs/development.md.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>

struct CUstream_st;

namespace gradkv::doubles {

// Queues `kernel` on a cudaStream_t or CUstream of the current device. Returns a cudaError_t.
int Launch(CUstream_st* stream, std::function<void()> kernel);

// For a kernel, until it returns: where the CPU finds these bytes. They must be in one allocation
// of the kernel's GPU, of an enabled peer, or of pinned memory. Alignment is kept.
void* Reach(const void* address, size_t bytes);

// As after a kernel's fault: the GPU skips its work, and calls and callbacks get an error for ever.
void FailGpu(int device);

// Since the process began.
struct Counters {
  int64_t contexts;
  int64_t launches;
  int64_t collectives;    // Of NCCL, once for all ranks.
  int64_t aborts;         // Of NCCL communicators.
  int64_t device_copies;  // Within a GPU or between two.
  int64_t bytes_to_host;
  int64_t bytes_to_device;
  int64_t bytes_to_peer;

  // Now.
  int64_t device_bytes;
  int64_t pinned_bytes;
  int64_t open_handles;  // Of other processes' memory and events.
};

Counters Count();

// Ends the process, saying which rule was broken.
[[noreturn]] void Broken(std::string_view rule);

inline void Require(bool kept, std::string_view rule) {
  if (!kept) Broken(rule);
}

}  // namespace gradkv::doubles

// For ctypes: the member of Counters with this name.
extern "C" int64_t gradkv_double_count(const char* name);

#endif  // GRADKV_TESTS_DOUBLES_SIMULATED_GPU_H_
