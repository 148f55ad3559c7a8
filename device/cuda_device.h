#ifndef GRADKV_DEVICE_CUDA_DEVICE_H_
#define GRADKV_DEVICE_CUDA_DEVICE_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "device/cuda_gpu.h"
#include "device/device.h"

namespace gradkv {

// At least one. Unavailable if there is no driver or no GPU, and another error if the driver is
// broken. It makes no context.
absl::StatusOr<std::vector<CudaGpu>> ListCudaGpus();

// On the GPU that CUDA numbers so, which gets its context at the device's first use. Several
// devices may share a GPU.
std::unique_ptr<Device> MakeCudaDevice(int gpu);

}  // namespace gradkv

#endif  // GRADKV_DEVICE_CUDA_DEVICE_H_
