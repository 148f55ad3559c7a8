#ifndef GRADKV_SERVER_IO_FILE_DESCRIPTOR_H_
#define GRADKV_SERVER_IO_FILE_DESCRIPTOR_H_

#include <unistd.h>

#include <utility>

namespace gradkv {

// Owns a descriptor, or -1 as a failed system call returned it.
class FileDescriptor {
 public:
  explicit FileDescriptor(int fd = -1) : fd_(fd) {}
  FileDescriptor(FileDescriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~FileDescriptor() {
    if (valid()) close(fd_);
  }

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }
  int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_IO_FILE_DESCRIPTOR_H_
