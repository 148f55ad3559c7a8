#include "tensor/streaming.h"

#include <emmintrin.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace gradkv {

void CopyPastCaches(std::byte* to, const void* from, size_t bytes) {
  constexpr size_t kLine = 64;
  const auto* source = static_cast<const std::byte*>(from);
  const size_t head = std::min(bytes, -reinterpret_cast<uintptr_t>(to) % kLine);
  const size_t tail = bytes - (bytes - head) % kLine;
  std::memcpy(to, source, head);
  for (size_t at = head; at < tail; at += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + at)));
  }
  std::memcpy(to + tail, source + tail, bytes - tail);
  _mm_sfence();  // No lock orders these stores.
}

void CopyTensor(void* to, const void* from, size_t bytes) {
  if (bytes >= kUncachedBytes) return CopyPastCaches(static_cast<std::byte*>(to), from, bytes);
  std::memcpy(to, from, bytes);
}

}  // namespace gradkv
