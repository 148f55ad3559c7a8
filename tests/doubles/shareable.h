#ifndef GRADKV_TESTS_DOUBLES_SHAREABLE_H_
#define GRADKV_TESTS_DOUBLES_SHAREABLE_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace gradkv::doubles {

// The bytes behind device memory or an interprocess event, which another process can map too.
class Shareable {
 public:
  // The contents of a CUDA IPC handle.
  struct Handle {
    pid_t process;
    int descriptor;
    ino_t inode;
    size_t size;
    int physical_gpu;
  };

  // Zeroed.
  static std::unique_ptr<Shareable> Create(size_t size, int physical_gpu);

  // Null if the exporter has freed it or is gone.
  static std::unique_ptr<Shareable> Open(const Handle& handle);

  Shareable(const Shareable&) = delete;
  Shareable& operator=(const Shareable&) = delete;
  ~Shareable();

  std::byte* data() const;
  const Handle& handle() const { return handle_; }
  bool imported() const { return imported_; }

  // By an exporter's call. Its death frees nothing.
  bool freed() const;

 private:
  Shareable(int descriptor, const Handle& handle, bool imported);

  Handle handle_;
  bool imported_;
  std::byte* mapping_;  // A page for the flag of freed(), and then the data.
};

}  // namespace gradkv::doubles

#endif  // GRADKV_TESTS_DOUBLES_SHAREABLE_H_
