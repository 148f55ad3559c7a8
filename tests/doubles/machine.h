#ifndef GRADKV_TESTS_DOUBLES_MACHINE_H_
#define GRADKV_TESTS_DOUBLES_MACHINE_H_

// The GPUs, as the environment's switches describe them, and their contexts.

#include <cuda.h>

#include <atomic>
#include <cstdint>
#include <string_view>
#include <vector>

#include "tests/doubles/simulated_gpu.h"

// A GPU that this process sees, and its primary context. There are no other contexts.
struct CUctx_st {
  int device = 0;    // As this process numbers it.
  int physical = 0;  // As the machine does.
  std::atomic<int> retains = 0;
  std::atomic<uint64_t> peers = 0;  // A bit for each physical GPU whose memory it may use.
  std::atomic<int64_t> allocated = 0;
  std::atomic<CUresult> failure = CUDA_SUCCESS;
};

namespace gradkv::doubles {

using Gpu = CUctx_st;

// GRADKV_DOUBLE_NAME, as a number.
int64_t Switch(std::string_view name, int64_t otherwise);

// Whether GRADKV_DOUBLE_FAIL lists it, at this moment.
bool Fails(std::string_view what);

CUresult Initialize();

// For the start of every call but cuInit.
void RequireCallable();

const std::vector<Gpu*>& VisibleGpus();
Gpu* FindGpu(int device);  // Null if there is none.
bool CanBePeers(int physical, int other);
int64_t MemoryPerGpu();

// The calling thread's.
std::vector<Gpu*>& ContextStack();
Gpu& CurrentGpu();

// Marks a thread on which no CUDA call is allowed.
void BecomeStreamThread();

void Add(int64_t Counters::* counter, int64_t amount);

}  // namespace gradkv::doubles

#endif  // GRADKV_TESTS_DOUBLES_MACHINE_H_
