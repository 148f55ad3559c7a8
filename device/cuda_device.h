#ifndef GRADKV_DEVICE_CUDA_DEVICE_H_
#define GRADKV_DEVICE_CUDA_DEVICE_H_

#include "absl/status/statusor.h"
#include "device/device.h"

namespace gradkv {

// At least 1, or an error that says why there is none. Safe on a machine with no driver.
absl::StatusOr<int> CountCudaDevices();

// CUDA's first `count` devices, with peer access between those that support it.
absl::StatusOr<Devices> OpenCudaDevices(int count);

}  // namespace gradkv

#endif  // GRADKV_DEVICE_CUDA_DEVICE_H_
