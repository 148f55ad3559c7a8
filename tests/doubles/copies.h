#ifndef GRADKV_TESTS_DOUBLES_COPIES_H_
#define GRADKV_TESTS_DOUBLES_COPIES_H_

// Copies and fills, which return as early as CUDA's "API synchronization behavior" allows.

#include <cuda.h>

#include <cstddef>

namespace gradkv::doubles {

// Numbered as cudaMemcpyKind is.
enum class Direction { kHostToHost, kToDevice, kToHost, kDeviceToDevice, kAny };

// CUDA may block an asynchronous copy of pageable memory. A client can afford that, and a daemon,
// which alone uses the runtime, cannot.
enum class Pageable { kAllowed, kRefused };

CUresult CopyAsync(void* to, const void* from, size_t bytes, Direction direction, CUstream stream,
                   Pageable pageable = Pageable::kAllowed);

// On the legacy default stream. From device or pageable memory to device memory, the bytes may not
// have arrived when it returns.
CUresult Copy(void* to, const void* from, size_t bytes, Direction direction);

CUresult FillAsync(void* to, unsigned char value, size_t bytes, CUstream stream);

}  // namespace gradkv::doubles

#endif  // GRADKV_TESTS_DOUBLES_COPIES_H_
