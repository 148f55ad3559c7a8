#ifndef GRADKV_DEVICE_CUDA_CALLS_H_
#define GRADKV_DEVICE_CUDA_CALLS_H_

// What this folder's callers of CUDA share.

#include <cuda_runtime_api.h>

#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "device/device.h"

namespace gradkv {

// The current device belongs to the calling thread, and any thread may call, so every call sets it.
// The first call for a GPU makes its context. An error reads "GPU 0 cannot WHAT: ...".
absl::Status OnGpu(int gpu, std::string_view what, absl::FunctionRef<cudaError_t()> call);

// Allocating or freeing may wait for a GPU's kernels and hold up launches meanwhile, which is a
// deadlock if NCCL has launched on only some of its GPUs. So those calls share this lock, and
// NCCL's launches take it alone. Like the driver, it belongs to the process.
absl::Mutex& AllocationLock();

// Of a stream from MakeCudaDevice().
cudaStream_t HandleOf(const Stream& stream);

}  // namespace gradkv

#endif  // GRADKV_DEVICE_CUDA_CALLS_H_
