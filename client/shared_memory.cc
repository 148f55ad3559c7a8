#include "client/shared_memory.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "client/fork.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

constexpr size_t kLargestInline = 4096;

uintptr_t AddressOf(const std::byte* data) { return reinterpret_cast<uintptr_t>(data); }

absl::StatusOr<Buffer> AllocateOnHeap(size_t bytes) {
  auto* data = static_cast<std::byte*>(std::calloc(std::max<size_t>(bytes, 1), 1));
  if (data == nullptr) {
    return absl::ResourceExhaustedError(absl::StrCat("no memory for ", bytes, " bytes"));
  }
  return Buffer(std::shared_ptr<std::byte[]>(data, std::free), bytes);
}

}  // namespace

bool SharedMemory::UsesSlot(size_t bytes) const {
  return session_->has_shared_memory() && bytes > kLargestInline;
}

absl::StatusOr<SlotPtr> SharedMemory::TakeSlot(size_t bytes) {
  size_t size = 0;
  {
    const absl::MutexLock lock(mutex_);
    if (const std::optional<SharedRange> range = slots_.Take(bytes)) return MakeSlot(*range);
    size = slots_.NextSegmentSize(bytes);
  }
  absl::StatusOr<Segment> slab = Allocate(size);
  if (absl::IsResourceExhausted(slab.status()) && size > SlotAllocator::SlotSize(bytes)) {
    size = SlotAllocator::SlotSize(bytes);
    slab = Allocate(size);
  }
  GRADKV_RETURN_IF_ERROR(slab.status());
  const absl::MutexLock lock(mutex_);
  slabs_[slab->id] = slab->mapping;
  return MakeSlot(slots_.TakeFromNew(slab->id, size, bytes));
}

SlotPtr SharedMemory::MakeSlot(SharedRange range) {
  return {new Slot{range, slabs_.at(range.segment).data() + range.offset},
          [self = shared_from_this()](const Slot* slot) {
            self->FreeSlot(slot->range);
            delete slot;
          }};
}

void SharedMemory::FreeSlot(SharedRange range) {
  absl::ReleasableMutexLock lock(mutex_);
  if (!slots_.Free(range)) return;
  const auto unmapped_outside_the_lock = slabs_.extract(range.segment);
  lock.Release();
  Release(range.segment);
}

absl::StatusOr<Buffer> SharedMemory::AllocateForCaller(size_t bytes) {
  if (!session_->has_shared_memory() || bytes == 0) return AllocateOnHeap(bytes);
  GRADKV_ASSIGN_OR_RETURN(const Segment segment, Allocate(bytes));
  const auto free = [weak = weak_from_this(), segment](std::byte*) {
    if (!CheckNotForked().ok()) return;
    if (const std::shared_ptr<SharedMemory> self = weak.lock()) self->FreeForCaller(segment);
  };
  const absl::MutexLock lock(mutex_);
  callers_[AddressOf(segment.mapping.data())] = {segment.id, 0, bytes};
  return Buffer(std::shared_ptr<std::byte[]>(segment.mapping.data(), free), bytes);
}

void SharedMemory::FreeForCaller(const Segment& segment) {
  {
    const absl::MutexLock lock(mutex_);
    callers_.erase(AddressOf(segment.mapping.data()));
  }
  Release(segment.id);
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

absl::StatusOr<SharedMemory::Segment> SharedMemory::Allocate(size_t size) {
  v1::Request request;
  request.mutable_allocate()->set_size(size);
  GRADKV_ASSIGN_OR_RETURN(const Answer answer, session_->Call(std::move(request), "allocate"));
  const uint64_t id = answer.reply.segment().id();
  if (answer.segment.ok() && answer.segment->size() >= size) return Segment{id, *answer.segment};
  Release(id);
  GRADKV_RETURN_IF_ERROR(answer.segment.status());
  return absl::InternalError("the daemon gave less shared memory than was asked for");
}

// This fails only when the session is over, which frees the segment too.
void SharedMemory::Release(uint64_t segment) {
  v1::Request request;
  request.mutable_release()->set_segment(segment);
  session_->Send(std::move(request), "release", [](const absl::StatusOr<Answer>&) {});
}

}  // namespace gradkv::client
