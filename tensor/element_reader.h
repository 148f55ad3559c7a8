#ifndef GRADKV_TENSOR_ELEMENT_READER_H_
#define GRADKV_TENSOR_ELEMENT_READER_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/strings/cord.h"
#include "tensor/dtype.h"

namespace gradkv {

// Reads a Cord as runs of whole elements.
class ElementReader {
 public:
  void Start(const absl::Cord& cord, size_t element_size) {
    next_ = cord.char_begin();
    element_size_ = element_size;
  }

  // The most that Take() can return. The Cord must not be used up.
  size_t Available() const {
    return std::max<size_t>(absl::Cord::ChunkRemaining(next_).size() / element_size_, 1);
  }

  // Valid until the next call.
  const std::byte* Take(size_t count) {
    const std::string_view piece = absl::Cord::ChunkRemaining(next_);
    if (piece.size() >= element_size_) {
      absl::Cord::Advance(&next_, count * element_size_);
      return reinterpret_cast<const std::byte*>(piece.data());
    }
    for (size_t i = 0; i < element_size_; ++i, ++next_) split_[i] = static_cast<std::byte>(*next_);
    return split_.data();
  }

 private:
  absl::Cord::CharIterator next_;
  size_t element_size_ = 1;
  std::array<std::byte, sizeof(int64_t)> split_{};  // An element that spans pieces.
};

// Calls visit(first, count, data) for each run of a Cord's elements, in order.
template <typename Visit>
void ForEachRun(DType dtype, const absl::Cord& cord, Visit visit) {
  ElementReader reader;
  reader.Start(cord, ElementSize(dtype));
  const size_t end = cord.size() / ElementSize(dtype);
  for (size_t first = 0; first < end;) {
    const size_t count = reader.Available();
    visit(first, count, reader.Take(count));
    first += count;
  }
}

}  // namespace gradkv

#endif  // GRADKV_TENSOR_ELEMENT_READER_H_
