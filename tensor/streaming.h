#ifndef GRADKV_TENSOR_STREAMING_H_
#define GRADKV_TENSOR_STREAMING_H_

// Copies that write around the CPU's caches. An ordinary store first reads its line from memory,
// which is half the work again, and gains nothing if the tensor is too large to stay there.

#include <cstddef>

namespace gradkv {

// A tensor of this size has left the caches by the time that it is read.
inline constexpr size_t kUncachedBytes = size_t{16} << 20;

// Like memcpy.
void CopyPastCaches(std::byte* to, const void* from, size_t bytes);

// The better of the two for a whole tensor.
void CopyTensor(void* to, const void* from, size_t bytes);

}  // namespace gradkv

#endif  // GRADKV_TENSOR_STREAMING_H_
