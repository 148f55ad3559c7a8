#ifndef GRADKV_TENSOR_BUFFER_H_
#define GRADKV_TENSOR_BUFFER_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "absl/strings/cord.h"

namespace gradkv {

// A range of memory that keeps its allocation alive. Copies share the bytes.
class Buffer {
 public:
  Buffer() = default;
  Buffer(std::shared_ptr<std::byte[]> data, size_t size, std::optional<int> gpu = std::nullopt)
      : data_(std::move(data)), size_(size), gpu_(gpu) {}

  // Uninitialized heap memory.
  static Buffer Allocate(size_t size);

  std::byte* data() const { return data_.get(); }
  size_t size() const { return size_; }

  // Set for device memory, which the CPU must not touch and which cannot be lent.
  std::optional<int> gpu() const { return gpu_; }

  // The range must lie inside this buffer.
  Buffer Slice(size_t offset, size_t size) const;

  // The same bytes, not a copy. The allocation lives until the last piece of the Cord is dropped.
  absl::Cord Lend() const;

  // Whether another Buffer or a Cord refers to this allocation.
  bool shared() const;

 private:
  std::shared_ptr<std::byte[]> data_;
  size_t size_ = 0;
  std::optional<int> gpu_;
};

// `to` has room for all of `from`.
void CopyCord(const absl::Cord& from, std::byte* to);

}  // namespace gradkv

#endif  // GRADKV_TENSOR_BUFFER_H_
