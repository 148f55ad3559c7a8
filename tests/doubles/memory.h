#ifndef GRADKV_TESTS_DOUBLES_MEMORY_H_
#define GRADKV_TESTS_DOUBLES_MEMORY_H_

// The unified address space. A device address is in pages that the CPU cannot touch, and is never
// used again; the bytes behind it are elsewhere.

#include <cstddef>
#include <memory>
#include <optional>

#include "tests/doubles/machine.h"
#include "tests/doubles/shareable.h"

namespace gradkv::doubles {

enum class Origin { kAllocated, kImported, kPinned };

struct Extent {
  Origin origin;
  std::byte* address;
  size_t size;
  Gpu* gpu;  // Whose context made it.

  bool on_device() const { return origin != Origin::kPinned; }
};

// Bytes that a GPU's work is using. Until this is destroyed they must not be freed.
struct Use {
  std::shared_ptr<const Extent> extent;  // Null for pageable memory.
  std::byte* data;                       // Where the CPU finds them.

  bool on_device() const { return extent != nullptr && extent->on_device(); }
};

// Filled with NaNs. Null if the GPU is full.
void* AllocateDevice(Gpu& gpu, size_t size);
void* AllocatePinned(Gpu& gpu, size_t size);

Shareable::Handle Export(const void* address);
CUresult Import(Gpu& gpu, const Shareable::Handle& handle, bool enable_peer, void** address);

// Undoes the call that `origin` names.
void Free(Gpu& gpu, void* address, Origin origin);

// None for pageable memory.
std::optional<Extent> Find(const void* address);

Use BeginUse(const Gpu& gpu, const void* address, size_t bytes);

}  // namespace gradkv::doubles

#endif  // GRADKV_TESTS_DOUBLES_MEMORY_H_
