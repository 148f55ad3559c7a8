#ifndef GRADKV_CLIENT_GPU_DRIVER_H_
#define GRADKV_CLIENT_GPU_DRIVER_H_

// CUDA's driver API, opened at run time, so that a program with no GPU needs no CUDA.

#include <cuda.h>

#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

// cuda.h defines many of these names as macros for versioned symbols, such as cuMemAlloc_v2. The
// members below, their uses and the symbols that are looked up all expand alike.
#define GRADKV_DRIVER_CALLS(X) \
  X(cuInit)                    \
  X(cuGetErrorString)          \
  X(cuDeviceGet)               \
  X(cuDeviceGetUuid_v2)        \
  X(cuDevicePrimaryCtxRetain)  \
  X(cuDevicePrimaryCtxRelease) \
  X(cuCtxPushCurrent)          \
  X(cuCtxPopCurrent)           \
  X(cuCtxSynchronize)          \
  X(cuPointerGetAttribute)     \
  X(cuIpcOpenMemHandle)        \
  X(cuIpcCloseMemHandle)       \
  X(cuIpcOpenEventHandle)      \
  X(cuEventRecord)             \
  X(cuEventQuery)              \
  X(cuEventDestroy)            \
  X(cuStreamCreate)            \
  X(cuStreamWaitEvent)         \
  X(cuStreamSynchronize)       \
  X(cuStreamDestroy)           \
  X(cuMemcpyDtoDAsync)         \
  X(cuMemcpyDtoHAsync)         \
  X(cuMemcpyHtoDAsync)         \
  X(cuMemAlloc)                \
  X(cuMemFree)                 \
  X(cuMemsetD8Async)

namespace gradkv::client {

struct Driver {
  // Loads and initializes it at the first call. It stays for the life of the process.
  static absl::StatusOr<const Driver*> Get();

  // The error begins with "cannot WHAT".
  absl::Status Check(std::string_view what, CUresult result) const;

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define GRADKV_MEMBER(name) decltype(&::name) name = nullptr;
  GRADKV_DRIVER_CALLS(GRADKV_MEMBER)
#undef GRADKV_MEMBER
};

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_GPU_DRIVER_H_
