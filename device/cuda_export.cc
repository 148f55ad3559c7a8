#include "device/cuda_export.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "device/cuda_calls.h"
#include "device/cuda_device.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

// cudaMalloc cuts smaller allocations out of blocks of this size, and a handle opens the whole
// block, with whatever another job has in it.
constexpr size_t kBlockBytes = size_t{2} << 20;

class CudaExportedEvent final : public ExportedEvent {
 public:
  explicit CudaExportedEvent(int gpu) : gpu_(gpu) {}
  CudaExportedEvent(const CudaExportedEvent&) = delete;
  CudaExportedEvent& operator=(const CudaExportedEvent&) = delete;

  ~CudaExportedEvent() override {
    if (event_ == nullptr) return;
    OnGpu(gpu_, "destroy an event", [&] { return cudaEventDestroy(event_); }).IgnoreError();
  }

  absl::Status Open() {
    return OnGpu(gpu_, "export an event", [&] {
      cudaIpcEventHandle_t handle{};
      cudaError_t error =
          cudaEventCreateWithFlags(&event_, cudaEventInterprocess | cudaEventDisableTiming);
      if (error == cudaSuccess) error = cudaIpcGetEventHandle(&handle, event_);
      handle_.assign(handle.reserved, sizeof(handle.reserved));
      return error;
    });
  }

  const std::string& handle() const override { return handle_; }

  absl::StatusOr<bool> Reached() const override {
    bool reached = false;
    GRADKV_RETURN_IF_ERROR(OnGpu(gpu_, "query an event", [&] {
      const cudaError_t error = cudaEventQuery(event_);
      reached = error == cudaSuccess;
      return error == cudaErrorNotReady ? cudaSuccess : error;
    }));
    return reached;
  }

 private:
  const int gpu_;
  cudaEvent_t event_ = nullptr;
  std::string handle_;
};

}  // namespace

absl::StatusOr<ExportedMemory> ExportedMemory::Create(int gpu, size_t bytes) {
  bytes = std::min(bytes, std::numeric_limits<size_t>::max() - kBlockBytes);
  bytes = (bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes;
  const std::unique_ptr<Device> device = MakeCudaDevice(gpu);
  GRADKV_ASSIGN_OR_RETURN(DeviceMemory memory, device->Allocate(bytes));
  GRADKV_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, device->CreateStream());
  cudaIpcMemHandle_t handle{};
  GRADKV_RETURN_IF_ERROR(OnGpu(gpu, "export memory", [&] {
    cudaError_t error = cudaMemsetAsync(memory.get(), 0, bytes, HandleOf(*stream));
    if (error == cudaSuccess) error = cudaStreamSynchronize(HandleOf(*stream));
    return error == cudaSuccess ? cudaIpcGetMemHandle(&handle, memory.get()) : error;
  }));
  return ExportedMemory{std::move(memory), std::string(handle.reserved, sizeof(handle.reserved))};
}

absl::StatusOr<std::unique_ptr<ExportedEvent>> ExportedEvent::Create(int gpu) {
  auto event = std::make_unique<CudaExportedEvent>(gpu);
  GRADKV_RETURN_IF_ERROR(event->Open());
  return event;
}

}  // namespace gradkv
