#ifndef GRADKV_TENSOR_TENSOR_H_
#define GRADKV_TENSOR_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>

#include "absl/log/check.h"
#include "tensor/buffer.h"
#include "tensor/spec.h"

namespace gradkv {

// A cudaStream_t or CUstream of a GPU's primary context. Null is the legacy default stream.
using GpuStream = void*;

// A dense row-major tensor in memory that someone else owns. `Byte` is std::byte, const or not.
template <typename Byte>
struct BasicTensorView {
  BasicTensorView() = default;
  BasicTensorView(Byte* data, TensorSpec spec, std::optional<GpuStream> stream = std::nullopt)
      : data(data), spec(std::move(spec)), stream(stream) {}

  template <typename T>
  BasicTensorView(T* elements, Shape shape)
    requires requires { DTypeOf(elements); }
      : data(reinterpret_cast<Byte*>(elements)), spec{DTypeOf(elements), std::move(shape)} {}

  // A vector, array or span, as one dimension. Only a read-only view takes a temporary.
  template <std::ranges::contiguous_range Range>
    requires(std::is_const_v<Byte> || std::ranges::borrowed_range<Range>)
  BasicTensorView(Range&& range)  // NOLINT(google-explicit-constructor)
    requires requires { DTypeOf(std::ranges::data(range)); }
      : BasicTensorView(std::ranges::data(range),
                        Shape{static_cast<int64_t>(std::ranges::size(range))}) {}

  template <typename Other>
    requires(std::is_const_v<Byte> && !std::is_const_v<Other>)
  BasicTensorView(const BasicTensorView<Other>& other)  // NOLINT(google-explicit-constructor)
      : data(other.data), spec(other.spec), stream(other.stream) {}

  // Says that the tensor is in a GPU's memory, and on which stream the caller works with it.
  BasicTensorView On(GpuStream its_stream) const { return {data, spec, its_stream}; }

  Byte* data = nullptr;
  TensorSpec spec{DType::kFloat32, {0}};
  std::optional<GpuStream> stream;  // None for host memory.
};

using TensorView = BasicTensorView<std::byte>;
using ConstTensorView = BasicTensorView<const std::byte>;

// A dense row-major tensor that keeps its memory alive. Copies share the elements.
class Tensor {
 public:
  Tensor() = default;  // float32[0]

  // Uninitialized. The spec must be valid.
  explicit Tensor(TensorSpec spec)
      : spec_(std::move(spec)), buffer_(Buffer::Allocate(spec_.bytes())) {}

  Tensor(TensorSpec spec, Buffer buffer) : spec_(std::move(spec)), buffer_(std::move(buffer)) {
    CHECK_EQ(spec_.bytes(), buffer_.size());
  }

  const TensorSpec& spec() const { return spec_; }
  const Buffer& buffer() const { return buffer_; }
  std::byte* data() const { return buffer_.data(); }
  std::optional<int> gpu() const { return buffer_.gpu(); }

  // T must be the dtype's C++ type. On a GPU, the span is of device memory.
  template <typename T>
  std::span<T> values() const {
    T* first = reinterpret_cast<T*>(data());
    CHECK(DTypeOf(first) == spec_.dtype) << "the tensor is " << spec_.ToString();
    return {first, spec_.elements()};
  }

  // For a tensor on a GPU. Its other views are on the legacy default stream.
  TensorView On(GpuStream stream) const { return {data(), spec_, stream}; }

  // NOLINTBEGIN(google-explicit-constructor)
  operator TensorView() const { return gpu() ? On(nullptr) : TensorView(data(), spec_); }
  operator ConstTensorView() const { return operator TensorView(); }
  // NOLINTEND(google-explicit-constructor)

 private:
  TensorSpec spec_{DType::kFloat32, {0}};
  Buffer buffer_;
};

}  // namespace gradkv

#endif  // GRADKV_TENSOR_TENSOR_H_
