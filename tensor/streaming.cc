#include "tensor/streaming.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "hwy/cache_control.h"
#include "hwy/highway.h"

namespace gradkv {
namespace {

namespace hn = hwy::HWY_NAMESPACE;  // Memory sets the pace, so the narrowest vectors will do.

constexpr size_t kLine = 64;
constexpr size_t kAhead = 1024;  // The CPU's own prefetching stops at the end of each page.

// All loads come first. One that follows a store to the same offset in another page waits for it.
void CopyLine(uint8_t* to, const uint8_t* from) {
  const hn::Full128<uint8_t> tag;
  const auto a = hn::LoadU(tag, from);
  const auto b = hn::LoadU(tag, from + 16);
  const auto c = hn::LoadU(tag, from + 32);
  const auto d = hn::LoadU(tag, from + 48);
  hn::Stream(a, tag, to);
  hn::Stream(b, tag, to + 16);
  hn::Stream(c, tag, to + 32);
  hn::Stream(d, tag, to + 48);
}

}  // namespace

void CopyPastCaches(std::byte* to, const void* from, size_t bytes) {
  const auto* source = static_cast<const uint8_t*>(from);
  const size_t head = std::min(bytes, -reinterpret_cast<uintptr_t>(to) % kLine);
  const size_t tail = bytes - (bytes - head) % kLine;
  std::memcpy(to, source, head);
  for (size_t at = head; at < tail; at += kLine) {
    __builtin_prefetch(source + std::min(at + kAhead, bytes), /*rw=*/0, /*locality=*/0);
    CopyLine(reinterpret_cast<uint8_t*>(to + at), source + at);
  }
  std::memcpy(to + tail, source + tail, bytes - tail);
  hwy::FlushStream();  // No lock orders these stores.
}

void CopyTensor(void* to, const void* from, size_t bytes) {
  if (bytes >= kUncachedBytes) return CopyPastCaches(static_cast<std::byte*>(to), from, bytes);
  std::memcpy(to, from, bytes);
}

}  // namespace gradkv
