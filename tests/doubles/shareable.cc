#include "tests/doubles/shareable.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <string>

#include "tests/doubles/machine.h"

namespace gradkv::doubles {
namespace {

constexpr size_t kPage = 4096;

ino_t Inode(int descriptor) {
  struct stat status = {};
  return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

}  // namespace

std::unique_ptr<Shareable> Shareable::Create(size_t size, int physical_gpu) {
  const int descriptor = memfd_create("simulated-gpu", MFD_CLOEXEC);
  Require(descriptor >= 0 && ftruncate(descriptor, kPage + size) == 0,
          "the simulation needs a file descriptor for each allocation");
  const Handle handle{getpid(), descriptor, Inode(descriptor), size, physical_gpu};
  return std::unique_ptr<Shareable>(new Shareable(descriptor, handle, /*imported=*/false));
}

std::unique_ptr<Shareable> Shareable::Open(const Handle& handle) {
  Require(handle.process != getpid(), "an IPC handle cannot be opened in its own process");
  const std::string path =
      "/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.descriptor);
  const int descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  std::unique_ptr<Shareable> opened;
  if (Inode(descriptor) == handle.inode) {
    opened.reset(new Shareable(descriptor, handle, /*imported=*/true));
    Add(&Counters::open_handles, 1);
  }
  close(descriptor);
  return opened;
}

Shareable::Shareable(int descriptor, const Handle& handle, bool imported)
    : handle_(handle),
      imported_(imported),
      mapping_(static_cast<std::byte*>(
          mmap(nullptr, kPage + handle.size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0))) {
  Require(mapping_ != MAP_FAILED, "the simulation needs host memory for each allocation");
}

Shareable::~Shareable() {
  if (imported_) {
    Add(&Counters::open_handles, -1);
  } else {
    std::atomic_ref(*mapping_).store(std::byte{1});
    close(handle_.descriptor);
  }
  munmap(mapping_, kPage + handle_.size);
}

std::byte* Shareable::data() const { return mapping_ + kPage; }

bool Shareable::freed() const { return std::atomic_ref(*mapping_).load() != std::byte{0}; }

}  // namespace gradkv::doubles
