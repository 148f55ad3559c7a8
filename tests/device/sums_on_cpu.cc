// Takes the place of device/sum_kernel.cu: the same threads, one after another, on a simulated GPU.

#include <cstddef>
#include <cstdint>

#include "device/sum_kernel.h"
#include "tests/doubles/simulated_gpu.h"

namespace gradkv {
namespace {

constexpr size_t kVectorBytes = SumLaunch::kVectorBytes;

size_t Skew(const std::byte* address) {
  return reinterpret_cast<uintptr_t>(address) % kVectorBytes;
}

// Also checks what a CPU would let pass.
void MapToCpu(SumLaunch& launch, size_t element_size) {
  for (uint32_t i = 0; i < launch.sum_count; ++i) {
    SumLaunch::Sum& sum = launch.sums[i];
    const size_t bytes = sum.count * element_size;
    const size_t head = sum.head * element_size;
    const size_t tail = bytes - head - sum.vectors * kVectorBytes;
    sum.output = static_cast<std::byte*>(doubles::Reach(sum.output, bytes));
    doubles::Require(sum.vectors == 0 || Skew(sum.output + head) == 0, "a store is misaligned");
    for (uint32_t term = sum.first_term; term < sum.first_term + sum.terms; ++term) {
      const std::byte*& data = launch.terms[term].data;
      data = static_cast<const std::byte*>(doubles::Reach(data, bytes));
      const size_t skew = Skew(data + head);
      doubles::Require(
          sum.vectors == 0 || skew == 0 || (skew <= head && kVectorBytes - skew <= tail),
          "a load goes beyond its term");
    }
  }
}

}  // namespace

cudaError_t LoadSumKernels() { return cudaSuccess; }

cudaError_t LaunchSums(DType dtype, const SumLaunch& launch, cudaStream_t stream) {
  if (launch.blocks == 0) return cudaErrorInvalidConfiguration;
  return sum_kernel::WithElementType(dtype, [&]<typename T>(T) {
    return static_cast<cudaError_t>(doubles::Launch(stream, [mapped = launch]() mutable {
      MapToCpu(mapped, sizeof(T));
      for (uint32_t block = 0; block < mapped.blocks; ++block) {
        for (uint32_t thread = 0; thread < SumLaunch::kThreads; ++thread) {
          sum_kernel::RunThread<T>(mapped, block, thread);
        }
      }
    }));
  });
}

}  // namespace gradkv
