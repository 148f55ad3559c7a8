#include "client/shared_memory.h"

#include <iterator>

#include "client/fork.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

constexpr size_t kLargestInline = 4096;

// CUDA shares device memory in blocks of this size, so a smaller slab would save nothing.
constexpr size_t kGpuBlock = size_t{2} << 20;

uintptr_t AddressOf(const std::byte* data) { return reinterpret_cast<uintptr_t>(data); }

}  // namespace

bool SharedMemory::UsesSlot(size_t bytes) const {
  if (on_gpu()) return true;
  return connection_->has_shared_memory() && !connection_->dropped() && bytes > kLargestInline;
}

absl::StatusOr<SlotPtr> SharedMemory::TakeSlot(size_t bytes) {
  size_t size = 0;
  {
    const absl::MutexLock lock(mutex_);
    if (const std::optional<SharedRange> range = slots_.Take(bytes)) return MakeSlot(*range);
    size = slots_.NextSegmentSize(bytes);
  }
  if (on_gpu()) size = (size + kGpuBlock - 1) / kGpuBlock * kGpuBlock;
  absl::StatusOr<Segment> slab = Allocate(size, Gpu::User::kClient);
  if (absl::IsResourceExhausted(slab.status()) && size > SlotAllocator::SlotSize(bytes)) {
    size = SlotAllocator::SlotSize(bytes);
    slab = Allocate(size, Gpu::User::kClient);
  }
  GRADKV_RETURN_IF_ERROR(slab.status());
  const absl::MutexLock lock(mutex_);
  slabs_[slab->id] = slab->mapping;
  return MakeSlot(slots_.TakeFromNew(slab->id, size, bytes));
}

SlotPtr SharedMemory::MakeSlot(SharedRange range) {
  return {new Slot{range, slabs_.at(range.segment).data() + range.offset, this},
          [self = shared_from_this()](const Slot* slot) {
            self->FreeSlot(slot->range);
            delete slot;
          }};
}

void SharedMemory::FreeSlot(SharedRange range) {
  absl::ReleasableMutexLock lock(mutex_);
  if (!slots_.Free(range)) return;
  Segment slab{range.segment, std::move(slabs_.extract(range.segment).mapped())};
  lock.Release();
  Release(std::move(slab));
}

absl::StatusOr<Buffer> SharedMemory::AllocateForCaller(size_t bytes) {
  GRADKV_ASSIGN_OR_RETURN(Segment segment, Allocate(bytes, Gpu::User::kCaller));
  std::byte* data = segment.mapping.data();
  const std::optional<int> gpu = segment.mapping.gpu();
  {
    const absl::MutexLock lock(mutex_);
    callers_[AddressOf(data)] = {segment.id, 0, bytes};
  }
  auto free = [weak = weak_from_this(), segment = std::move(segment)](std::byte*) mutable {
    if (!CheckNotForked().ok()) return;
    if (const std::shared_ptr<SharedMemory> self = weak.lock()) {
      self->FreeForCaller(std::move(segment));
    }
  };
  return Buffer(std::shared_ptr<std::byte[]>(data, std::move(free)), bytes, gpu);
}

void SharedMemory::FreeForCaller(Segment segment) {
  {
    const absl::MutexLock lock(mutex_);
    callers_.erase(AddressOf(segment.mapping.data()));
  }
  Release(std::move(segment));
}

std::optional<SharedRange> SharedMemory::Find(const std::byte* data, const TensorSpec& spec) const {
  const absl::MutexLock lock(mutex_);
  const auto after = callers_.upper_bound(AddressOf(data));
  if (after == callers_.begin()) return std::nullopt;
  const auto& [start, whole] = *std::prev(after);
  const size_t offset = AddressOf(data) - start;
  if (offset + spec.bytes() > whole.size || offset % ElementSize(spec.dtype) != 0) {
    return std::nullopt;
  }
  return SharedRange{whole.segment, offset, spec.bytes()};
}

absl::StatusOr<SharedMemory::Segment> SharedMemory::Allocate(size_t size, Gpu::User user) {
  Gpu::Tether tether = connection_->Tether();
  v1::Request request;
  request.mutable_allocate()->set_size(size);
  if (on_gpu()) request.mutable_allocate()->set_gpu(gpu_->uuid());
  GRADKV_ASSIGN_OR_RETURN(const Answer answer, connection_->Call(std::move(request), "allocate"));
  const v1::Segment& made = answer.reply.segment();
  absl::StatusOr<Buffer> mapping =
      on_gpu() ? gpu_->OpenMemory(made.ipc_handle(), made.size(), user, std::move(tether))
               : answer.segment;
  if (mapping.ok() && mapping->size() < size) {
    mapping = absl::InternalError("the daemon gave less shared memory than was asked for");
  }
  if (mapping.ok()) return Segment{made.id(), *std::move(mapping)};
  Release({made.id()});
  return mapping.status();
}

// This fails only when the connection is over, which frees the segment too.
void SharedMemory::Release(Segment segment) {
  segment.mapping = Buffer();  // CUDA wants a handle closed before its memory is freed.
  v1::Request request;
  request.mutable_release()->set_segment(segment.id);
  connection_->Send(std::move(request), "release", [](const absl::StatusOr<Answer>&) {});
}

}  // namespace gradkv::client
