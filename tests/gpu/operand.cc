#include "tests/gpu/operand.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <vector>

#include "absl/time/clock.h"
#include "tests/gpu/verdict.h"
#include "tests/tensor/reference.h"

namespace gradkv::check {
namespace {

constexpr size_t kPeriod = 1021;

std::vector<std::byte> OnePeriod(DType dtype, const Pattern& pattern) {
  std::vector<std::byte> period(kPeriod * ElementSize(dtype));
  for (size_t i = 0; i < kPeriod; ++i) reference::Set(dtype, pattern(i), period.data(), i);
  return period;
}

void CUDART_CB Stall(void* argument) {
  absl::SleepFor(*std::unique_ptr<absl::Duration>(static_cast<absl::Duration*>(argument)));
}

}  // namespace

Pattern Contribution(int rank, int round) {
  return
      [=](size_t i) { return ((i + 1) * (i + 31 * rank + 977 * round) * 2654435761U >> 13) % 8; };
}

Pattern SumOverRanks(int world_size, int round) {
  return [=](size_t i) {
    double sum = 0;
    for (int rank = 0; rank < world_size; ++rank) sum += Contribution(rank, round)(i);
    return sum;
  };
}

Operand::Operand(Client& kv, std::optional<int> gpu, Memory memory, DType dtype, size_t count)
    : on_gpu_(gpu.has_value()), dtype_(dtype), count_(count) {
  const Shape shape = {static_cast<int64_t>(count)};
  if (on_gpu_) {
    Must(cudaSetDevice(*gpu));
    Must(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    Must(cudaStreamCreateWithFlags(&reader_, cudaStreamNonBlocking));
    Must(cudaHostAlloc(reinterpret_cast<void**>(&host_), bytes(), cudaHostAllocDefault));
  }
  if (on_gpu_ && memory == Memory::kOwn) {
    Must(cudaMalloc(&allocation_, ElementSize(dtype) + bytes()));
    data_ = static_cast<std::byte*>(allocation_) + ElementSize(dtype);
  } else {
    tensor_ = memory == Memory::kOwn ? Tensor({dtype, shape}) : Must(kv.Empty(shape, dtype, gpu));
    data_ = tensor_.data();
  }
  if (!on_gpu_) host_ = data_;
}

Operand::~Operand() {
  if (!on_gpu_) return;
  Must(cudaStreamSynchronize(stream_));
  Must(cudaFree(allocation_));
  Must(cudaFreeHost(host_));
  Must(cudaStreamDestroy(stream_));
  Must(cudaStreamDestroy(reader_));
}

TensorView Operand::Slice(size_t first, size_t count) const {
  const TensorView view(data_ + first * ElementSize(dtype_),
                        TensorSpec{dtype_, {static_cast<int64_t>(count)}});
  return on_gpu_ ? view.On(stream_) : view;
}

void Operand::Write(const Pattern& pattern, absl::Duration stall) {
  if (on_gpu_) Must(cudaStreamSynchronize(stream_));
  const std::vector<std::byte> period = OnePeriod(dtype_, pattern);
  for (size_t at = 0; at < bytes(); at += period.size()) {
    std::memcpy(host_ + at, period.data(), std::min(period.size(), bytes() - at));
  }
  if (!on_gpu_) return;
  Must(cudaLaunchHostFunc(stream_, Stall, new absl::Duration(stall)));
  Must(cudaMemcpyAsync(data_, host_, bytes(), cudaMemcpyHostToDevice, stream_));
}

void Operand::Spoil() {
  if (on_gpu_) return Must(cudaMemsetAsync(data_, 0xFF, bytes(), stream_));
  std::memset(data_, 0xFF, bytes());
}

void Operand::Expect(const Pattern& pattern, std::string_view what, double tolerance) {
  if (on_gpu_) {
    Must(cudaMemcpyAsync(host_, data_, bytes(), cudaMemcpyDeviceToHost, reader_));
    Must(cudaStreamSynchronize(reader_));
  }
  const std::vector<std::byte> period = OnePeriod(dtype_, pattern);
  for (size_t first = 0; first < count_; first += kPeriod) {
    const std::byte* const got = host_ + first * ElementSize(dtype_);
    const size_t count = std::min(kPeriod, count_ - first);
    if (std::memcmp(got, period.data(), count * ElementSize(dtype_)) == 0) continue;
    for (size_t i = 0; i < count; ++i) {
      const double value = reference::Get(dtype_, got, i);
      if (std::abs(value - pattern(i)) <= tolerance) continue;
      Fail(absl::StrCat(what, " of ", view().spec.ToString(), ": element ", first + i, " is ",
                        value, ", not ", pattern(i)));
    }
  }
}

}  // namespace gradkv::check
