#include "tests/doubles/memory.h"

#include <sys/mman.h>

#include <cstring>
#include <iterator>
#include <map>
#include <mutex>
#include <utility>

namespace gradkv::doubles {
namespace {

constexpr size_t kDeviceAddresses = size_t{1} << 40;
constexpr size_t kAlignment = 256;  // All that cudaMalloc promises.

struct Region : Extent {
  std::unique_ptr<Shareable> bytes;  // Of device memory.
  int opens = 1;
};

struct AddressSpace {
  std::mutex mutex;
  std::map<const std::byte*, std::shared_ptr<Region>> regions;
  std::byte* const device_begin = static_cast<std::byte*>(mmap(
      nullptr, kDeviceAddresses, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::byte* device_end = device_begin;

  // The first region that has any of these bytes.
  std::shared_ptr<Region> Overlapping(const void* address, size_t size) const {
    const auto* const begin = static_cast<const std::byte*>(address);
    const auto next = regions.upper_bound(begin);
    if (next != regions.begin()) {
      const std::shared_ptr<Region>& region = std::prev(next)->second;
      if (begin < region->address + region->size) return region;
    }
    return next != regions.end() && next->first < begin + size ? next->second : nullptr;
  }

  void* AddDevice(Origin origin, Gpu& gpu, std::unique_ptr<Shareable> bytes) {
    std::byte* const address = device_end;
    const size_t size = bytes->handle().size;
    device_end += (size / kAlignment + 2) * kAlignment;  // With a gap, for overruns to fall into.
    regions[address] =
        std::make_shared<Region>(Region{{origin, address, size, &gpu}, std::move(bytes)});
    return address;
  }
};

AddressSpace& Space() {
  static auto* const space = new AddressSpace;
  return *space;
}

}  // namespace

void* AllocateDevice(Gpu& gpu, size_t size) {
  if (std::cmp_greater(size, MemoryPerGpu() - gpu.allocated)) return nullptr;
  gpu.allocated += size;
  Add(&Counters::device_bytes, size);
  std::unique_ptr<Shareable> bytes = Shareable::Create(size, gpu.physical);
  std::memset(bytes->data(), 0xFF, size);
  const std::lock_guard lock(Space().mutex);
  return Space().AddDevice(Origin::kAllocated, gpu, std::move(bytes));
}

void* AllocatePinned(Gpu& gpu, size_t size) {
  void* const address =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) return nullptr;
  std::memset(address, 0xFF, size);
  const std::lock_guard lock(Space().mutex);
  auto* const begin = static_cast<std::byte*>(address);
  Space().regions[begin] = std::make_shared<Region>(Region{{Origin::kPinned, begin, size, &gpu}});
  Add(&Counters::pinned_bytes, size);
  return address;
}

Shareable::Handle Export(const void* address) {
  const std::lock_guard lock(Space().mutex);
  const std::shared_ptr<Region> region = Space().Overlapping(address, 1);
  Require(region != nullptr && region->address == address && region->origin == Origin::kAllocated,
          "only the base of this process's own device allocation can be exported");
  return region->bytes->handle();
}

CUresult Import(Gpu& gpu, const Shareable::Handle& handle, bool enable_peer, void** address) {
  if (handle.physical_gpu != gpu.physical &&
      !(enable_peer && CanBePeers(gpu.physical, handle.physical_gpu))) {
    return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  }
  const std::lock_guard lock(Space().mutex);
  for (const auto& [begin, region] : Space().regions) {
    if (region->origin == Origin::kImported && region->gpu == &gpu &&
        region->bytes->handle().inode == handle.inode) {
      ++region->opens;
      *address = region->address;
      return CUDA_SUCCESS;
    }
  }
  std::unique_ptr<Shareable> bytes = Shareable::Open(handle);
  if (bytes == nullptr) return CUDA_ERROR_MAP_FAILED;
  *address = Space().AddDevice(Origin::kImported, gpu, std::move(bytes));
  return CUDA_SUCCESS;
}

void Free(Gpu& gpu, void* address, Origin origin) {
  const std::lock_guard lock(Space().mutex);
  const auto found = Space().regions.find(static_cast<std::byte*>(address));
  Require(found != Space().regions.end() && found->second->origin == origin,
          "memory must be freed once, by its base, with the call that matches its allocation");
  Region& region = *found->second;
  if (origin == Origin::kImported) {
    Require(region.gpu == &gpu, "an IPC handle must be closed in the context that opened it");
    Require(!region.bytes->freed(), "an IPC handle must be closed before its memory is freed");
  }
  if (--region.opens > 0) return;
  Require(found->second.use_count() == 1, "memory must not be freed while queued work uses it");
  const auto size = static_cast<int64_t>(region.size);
  if (origin == Origin::kAllocated) {
    region.gpu->allocated -= size;
    Add(&Counters::device_bytes, -size);
  }
  if (origin == Origin::kPinned) {
    munmap(address, region.size);
    Add(&Counters::pinned_bytes, -size);
  }
  Space().regions.erase(found);
}

std::optional<Extent> Find(const void* address) {
  const std::lock_guard lock(Space().mutex);
  const std::shared_ptr<Region> region = Space().Overlapping(address, 1);
  return region == nullptr ? std::nullopt : std::optional<Extent>(*region);
}

Use BeginUse(const Gpu& gpu, const void* address, size_t bytes) {
  auto* const begin = static_cast<std::byte*>(const_cast<void*>(address));
  const std::lock_guard lock(Space().mutex);
  const std::shared_ptr<Region> region = Space().Overlapping(begin, bytes);
  if (region == nullptr) {
    Require(begin < Space().device_begin || begin >= Space().device_end,
            "device memory must not be used after it is freed, or beyond its end");
    return {nullptr, begin};
  }
  Require(begin >= region->address && bytes <= region->size - (begin - region->address),
          "a range must lie within one allocation");
  if (!region->on_device()) return {region, begin};
  Require(!region->bytes->freed(), "imported memory must not be used after its exporter frees it");
  Require(region->gpu == &gpu || (gpu.peers >> region->gpu->physical & 1) != 0,
          "another GPU's memory needs peer access to be enabled");
  return {region, region->bytes->data() + (begin - region->address)};
}

}  // namespace gradkv::doubles
