#include "server/rows/resizable_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "absl/log/check.h"

namespace gradkv {
namespace {

constexpr size_t kMappedFrom = size_t{64} << 10;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kHugeFrom = 16 * kHugePage;

size_t RoundUp(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

std::byte* Mapped(void* address, size_t size) {
  PCHECK(address != MAP_FAILED) << "mapping " << size << " bytes for a table";

  // Rows are visited at random, so with small pages each visit misses the TLB.
  if (size >= kHugeFrom) madvise(address, size, MADV_HUGEPAGE);
  return static_cast<std::byte*>(address);
}

std::byte* Allocate(size_t size) {
  if (size == 0) return nullptr;
  if (size < kMappedFrom) return new std::byte[size];
  return Mapped(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                size);
}

void Free(std::byte* data, size_t size) {
  if (size < kMappedFrom) {
    delete[] data;
  } else {
    munmap(data, size);
  }
}

}  // namespace

size_t ResizableMemory::Footprint(size_t bytes) {
  if (bytes < kMappedFrom) return bytes;
  return RoundUp(bytes, bytes < kHugeFrom ? static_cast<size_t>(getpagesize()) : kHugePage);
}

void ResizableMemory::Resize(size_t bytes) {
  const size_t size = Footprint(bytes);
  if (size == size_) return;
  if (const size_t kept = std::min(size, size_); kept >= kMappedFrom) {
    data_ = Mapped(mremap(data_, size_, size, MREMAP_MAYMOVE), size);
  } else {
    std::byte* data = Allocate(size);
    if (kept > 0) std::memcpy(data, data_, kept);
    Free(std::exchange(data_, data), size_);
  }
  size_ = size;
}

}  // namespace gradkv
