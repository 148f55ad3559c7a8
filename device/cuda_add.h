#ifndef GRADKV_DEVICE_CUDA_ADD_H_
#define GRADKV_DEVICE_CUDA_ADD_H_

#include <cuda_runtime_api.h>

#include <cstddef>

#include "tensor/dtype.h"

namespace gradkv {

// output = Σ scales·data, over `count` elements in device memory of any alignment.
struct CudaSum {
  static constexpr size_t kMaxTerms = 8;

  size_t count = 0;
  std::byte* output = nullptr;
  size_t terms = 0;
  // NOLINTBEGIN(modernize-avoid-c-arrays): device code cannot call std::array's members.
  const std::byte* data[kMaxTerms] = {};
  double scales[kMaxTerms] = {};
  // NOLINTEND(modernize-avoid-c-arrays)
};

// The stream's device must be current.
cudaError_t LaunchSum(DType dtype, const CudaSum& sum, cudaStream_t stream);

}  // namespace gradkv

#endif  // GRADKV_DEVICE_CUDA_ADD_H_
