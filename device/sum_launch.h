#ifndef GRADKV_DEVICE_SUM_LAUNCH_H_
#define GRADKV_DEVICE_SUM_LAUNCH_H_

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "tensor/dtype.h"

namespace gradkv {

// The argument of one launch of the sum kernel. A sum is made of items, each of which is one
// thread's work: first its vectors, which are the output's aligned runs of 16 bytes, and then the
// single elements before and after them. A block takes kItemsPerBlock items of one sum.
struct SumLaunch {
  static constexpr uint32_t kMaxSums = 48;
  static constexpr uint32_t kMaxTerms = 152;
  static constexpr uint32_t kThreads = 256;
  static constexpr uint32_t kItemsPerBlock = 4 * kThreads;
  static constexpr uint32_t kVectorBytes = 16;

  struct Term {
    const std::byte* data;
    double scale;
  };

  struct Sum {
    std::byte* output;
    uint64_t count;
    uint64_t vectors;
    uint32_t first_block;
    uint16_t first_term;
    uint8_t terms;
    uint8_t head;  // Elements before the first vector.
  };

  uint32_t blocks = 0;
  uint32_t sum_count = 0;
  uint32_t term_count = 0;
  // NOLINTBEGIN(modernize-avoid-c-arrays): device code cannot call std::array's members.
  Sum sums[kMaxSums];
  Term terms[kMaxTerms];
  // NOLINTEND(modernize-avoid-c-arrays)
};

static_assert(sizeof(SumLaunch) <= 4096, "the limit on a kernel's arguments");

// These two are all that sum_kernel.cu defines, so a program that brings its own needs no GPU code.

// Onto the current device. CUDA would otherwise load a kernel at its first launch, which may wait
// for all other kernels.
cudaError_t LoadSumKernels();

// The stream's device must be current.
cudaError_t LaunchSums(DType dtype, const SumLaunch& launch, cudaStream_t stream);

}  // namespace gradkv

#endif  // GRADKV_DEVICE_SUM_LAUNCH_H_
