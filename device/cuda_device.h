#ifndef GRADKV_DEVICE_CUDA_DEVICE_H_
#define GRADKV_DEVICE_CUDA_DEVICE_H_

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "device/cuda_gpu.h"
#include "device/device.h"

namespace gradkv {

// At least one, or an error that says why there is none. Safe on a machine with no driver.
absl::StatusOr<std::vector<CudaGpu>> ListCudaGpus();

// The devices that CUDA numbers so, in this order, with peer access between those that support it.
absl::StatusOr<Devices> OpenCudaDevices(std::span<const int> gpus);

}  // namespace gradkv

#endif  // GRADKV_DEVICE_CUDA_DEVICE_H_
