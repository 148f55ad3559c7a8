#ifndef GRADKV_DEVICE_CUDA_GPU_H_
#define GRADKV_DEVICE_CUDA_GPU_H_

#include <string>
#include <vector>

namespace gradkv {

// A GPU as CUDA shows it to this process. Lists of them are in CUDA's order, which follows
// CUDA_VISIBLE_DEVICES and need not be that of nvidia-smi.
struct CudaGpu {
  std::string bus_id;
  int architecture = 0;          // As in sm_80.
  std::vector<bool> can_access;  // The memory of each GPU of the list.
  std::string uuid;              // 16 bytes.
};

}  // namespace gradkv

#endif  // GRADKV_DEVICE_CUDA_GPU_H_
