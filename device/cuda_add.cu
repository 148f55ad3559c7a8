#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "device/cuda_add.h"

namespace gradkv {
namespace {

// The arithmetic of tensor/kernels.h. The compiler never fuses the _rn intrinsics.
__device__ float Scale(float x, double scale) { return __fmul_rn(x, static_cast<float>(scale)); }
__device__ float Scale(__half x, double scale) { return Scale(__half2float(x), scale); }
__device__ float Scale(__nv_bfloat16 x, double scale) { return Scale(__bfloat162float(x), scale); }
__device__ double Scale(double x, double scale) { return __dmul_rn(x, scale); }
__device__ uint32_t Scale(uint32_t x, double /*scale*/) { return x; }
__device__ uint64_t Scale(uint64_t x, double /*scale*/) { return x; }

__device__ float Add(float a, float b) { return __fadd_rn(a, b); }
__device__ double Add(double a, double b) { return __dadd_rn(a, b); }
__device__ uint32_t Add(uint32_t a, uint32_t b) { return a + b; }
__device__ uint64_t Add(uint64_t a, uint64_t b) { return a + b; }

// A GPU's NaN has every payload bit set, and the host's has none.
__device__ void Round(float sum, float& to) { to = isnan(sum) ? __uint_as_float(0x7FC00000) : sum; }
__device__ void Round(double sum, double& to) {
  to = isnan(sum) ? __longlong_as_double(0x7FF8000000000000) : sum;
}
__device__ void Round(float sum, __half& to) {
  to = isnan(sum) ? __ushort_as_half(0x7E00) : __float2half_rn(sum);
}
__device__ void Round(float sum, __nv_bfloat16& to) {
  to = isnan(sum) ? __ushort_as_bfloat16(0x7FC0) : __float2bfloat16_rn(sum);
}
__device__ void Round(uint32_t sum, uint32_t& to) { to = sum; }
__device__ void Round(uint64_t sum, uint64_t& to) { to = sum; }

// A misaligned access is a fault on a GPU, so such elements move byte by byte.
template <typename T, bool kAligned>
__device__ T Load(const std::byte* data, size_t index) {
  T value;
  if constexpr (kAligned) {
    value = reinterpret_cast<const T*>(data)[index];
  } else {
    memcpy(&value, data + index * sizeof(T), sizeof(T));
  }
  return value;
}

template <typename T, bool kAligned>
__device__ void Store(T value, std::byte* data, size_t index) {
  if constexpr (kAligned) {
    reinterpret_cast<T*>(data)[index] = value;
  } else {
    memcpy(data + index * sizeof(T), &value, sizeof(T));
  }
}

template <typename T, bool kAligned>
__global__ void SumKernel(const CudaSum sum) {
  const size_t stride = size_t{gridDim.x} * blockDim.x;
  for (size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < sum.count; i += stride) {
    auto total = Scale(Load<T, kAligned>(sum.data[0], i), sum.scales[0]);
#pragma unroll
    for (size_t term = 1; term < CudaSum::kMaxTerms; ++term) {
      if (term == sum.terms) break;
      total = Add(total, Scale(Load<T, kAligned>(sum.data[term], i), sum.scales[term]));
    }
    T rounded;
    Round(total, rounded);
    Store<T, kAligned>(rounded, sum.output, i);
  }
}

// Unlike <<<>>>, cudaLaunchKernel returns its own error and not the thread's last one.
template <typename T>
cudaError_t Launch(CudaSum sum, cudaStream_t stream) {
  constexpr size_t kThreads = 256;
  constexpr size_t kMaxBlocks = 1024;
  const size_t blocks = std::clamp<size_t>((sum.count + kThreads - 1) / kThreads, 1, kMaxBlocks);
  auto addresses = reinterpret_cast<uintptr_t>(sum.output);
  for (const std::byte* data : sum.data) addresses |= reinterpret_cast<uintptr_t>(data);
  const auto kernel = addresses % sizeof(T) == 0 ? SumKernel<T, true> : SumKernel<T, false>;
  void* arguments[] = {&sum};
  return cudaLaunchKernel(kernel, dim3(blocks), dim3(kThreads), arguments, 0, stream);
}

}  // namespace

cudaError_t LaunchSum(DType dtype, const CudaSum& sum, cudaStream_t stream) {
  switch (dtype) {
    case DType::kFloat32:
      return Launch<float>(sum, stream);
    case DType::kFloat64:
      return Launch<double>(sum, stream);
    case DType::kFloat16:
      return Launch<__half>(sum, stream);
    case DType::kBFloat16:
      return Launch<__nv_bfloat16>(sum, stream);
    case DType::kInt32:  // Unsigned sums wrap around.
      return Launch<uint32_t>(sum, stream);
    case DType::kInt64:
      return Launch<uint64_t>(sum, stream);
  }
  return cudaErrorInvalidValue;
}

}  // namespace gradkv
