#include "device/sum_kernel.h"

namespace gradkv {
namespace {

template <typename T>
__global__ void __launch_bounds__(SumLaunch::kThreads) SumKernel(const SumLaunch launch) {
  sum_kernel::RunThread<T>(launch, blockIdx.x, threadIdx.x);
}

}  // namespace

cudaError_t LoadSumKernels() {
  for (const DType dtype : kAllDTypes) {
    const cudaError_t error = sum_kernel::WithElementType(dtype, [](auto element) {
      cudaFuncAttributes unused;
      return cudaFuncGetAttributes(&unused, SumKernel<decltype(element)>);
    });
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

// Unlike <<<>>>, cudaLaunchKernel returns its own error and not the thread's last one.
cudaError_t LaunchSums(DType dtype, const SumLaunch& launch, cudaStream_t stream) {
  return sum_kernel::WithElementType(dtype, [&](auto element) {
    void* arguments[] = {const_cast<SumLaunch*>(&launch)};
    return cudaLaunchKernel(SumKernel<decltype(element)>, dim3(launch.blocks),
                            dim3(SumLaunch::kThreads), arguments, 0, stream);
  });
}

}  // namespace gradkv
