#ifndef GRADKV_SERVER_ROWS_RESIZABLE_MEMORY_H_
#define GRADKV_SERVER_ROWS_RESIZABLE_MEMORY_H_

#include <cstddef>
#include <utility>

namespace gradkv {

// One block of memory. A large one is a mapping of its own, so it grows with no second copy, and
// what it gives up goes back to the system.
class ResizableMemory {
 public:
  ResizableMemory() = default;
  ResizableMemory(ResizableMemory&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  ~ResizableMemory() { Resize(0); }

  // What a block takes that was asked for `bytes`.
  static size_t Footprint(size_t bytes);

  // Keeps the contents as far as they fit, perhaps at another address. The rest is uninitialized.
  void Resize(size_t bytes);

  std::byte* data() const { return data_; }

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;  // A footprint.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_ROWS_RESIZABLE_MEMORY_H_
