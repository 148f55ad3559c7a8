#ifndef GRADKV_DEVICE_CUDA_EXPORT_H_
#define GRADKV_DEVICE_CUDA_EXPORT_H_

// Device memory and events that other processes can open, by CUDA IPC. Any of these calls may
// block.

#include <cstddef>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "device/device.h"

namespace gradkv {

struct ExportedMemory {
  // Zeroed. `bytes` is above 0.
  static absl::StatusOr<ExportedMemory> Create(int gpu, size_t bytes);

  DeviceMemory memory;
  std::string handle;  // A cudaIpcMemHandle_t.
};

// For another process to record. No stream of this one waits for it, since that process may die.
class ExportedEvent {
 public:
  static absl::StatusOr<std::unique_ptr<ExportedEvent>> Create(int gpu);

  virtual ~ExportedEvent() = default;

  virtual const std::string& handle() const = 0;  // A cudaIpcEventHandle_t.

  // Whether the work before its latest record, if any, is complete. Thread-safe.
  virtual absl::StatusOr<bool> Reached() const = 0;
};

}  // namespace gradkv

#endif  // GRADKV_DEVICE_CUDA_EXPORT_H_
