#include "tensor/streaming.h"

#include <emmintrin.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace gradkv {
namespace {

constexpr size_t kLine = 64;
constexpr size_t kAhead = 1024;  // The CPU's own prefetching stops at the end of each page.

// All loads come first. One that follows a store to the same offset in another page waits for it.
void CopyLine(__m128i* to, const __m128i* from) {
  const __m128i a = _mm_loadu_si128(from);
  const __m128i b = _mm_loadu_si128(from + 1);
  const __m128i c = _mm_loadu_si128(from + 2);
  const __m128i d = _mm_loadu_si128(from + 3);
  _mm_stream_si128(to, a);
  _mm_stream_si128(to + 1, b);
  _mm_stream_si128(to + 2, c);
  _mm_stream_si128(to + 3, d);
}

}  // namespace

void CopyPastCaches(std::byte* to, const void* from, size_t bytes) {
  const auto* source = static_cast<const std::byte*>(from);
  const size_t head = std::min(bytes, -reinterpret_cast<uintptr_t>(to) % kLine);
  const size_t tail = bytes - (bytes - head) % kLine;
  std::memcpy(to, source, head);
  for (size_t at = head; at < tail; at += kLine) {
    __builtin_prefetch(source + std::min(at + kAhead, bytes), /*rw=*/0, /*locality=*/0);
    CopyLine(reinterpret_cast<__m128i*>(to + at), reinterpret_cast<const __m128i*>(source + at));
  }
  std::memcpy(to + tail, source + tail, bytes - tail);
  _mm_sfence();  // No lock orders these stores.
}

void CopyTensor(void* to, const void* from, size_t bytes) {
  if (bytes >= kUncachedBytes) return CopyPastCaches(static_cast<std::byte*>(to), from, bytes);
  std::memcpy(to, from, bytes);
}

}  // namespace gradkv
