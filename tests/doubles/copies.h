#ifndef GRADKV_TESTS_DOUBLES_COPIES_H_
#define GRADKV_TESTS_DOUBLES_COPIES_H_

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

CUresult FillAsync(void* to, unsigned char value, size_t bytes, CUstream stream);

}  // namespace gradkv::doubles

#endif  // GRADKV_TESTS_DOUBLES_COPIES_H_
