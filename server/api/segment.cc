#include "server/api/segment.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>
#include <memory>
#include <utility>

#include "tensor/status_macros.h"

namespace gradkv {

absl::StatusOr<Segment> Segment::Create(size_t size, MemoryBudget& budget) {
  GRADKV_ASSIGN_OR_RETURN(Reservation reservation, budget.Reserve(size));
  FileDescriptor descriptor(memfd_create("gradkv", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!descriptor.valid() || ftruncate(descriptor.get(), static_cast<off_t>(size)) != 0 ||
      fcntl(descriptor.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return absl::ErrnoToStatus(errno, "the daemon cannot make shared memory");
  }
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor.get(), 0);
  if (address == MAP_FAILED) {
    return absl::ErrnoToStatus(errno, "the daemon cannot map shared memory");
  }
  std::shared_ptr<std::byte[]> mapping(
      static_cast<std::byte*>(address),
      [size, reservation = std::move(reservation)](std::byte* first) { munmap(first, size); });
  return Segment{{std::move(mapping), size}, std::move(descriptor)};
}

}  // namespace gradkv
