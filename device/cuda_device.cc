#include "device/cuda_device.h"

#include <cuda_runtime_api.h>

#include <array>
#include <map>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/base/const_init.h"
#include "absl/base/thread_annotations.h"
#include "absl/strings/str_cat.h"
#include "device/cuda_calls.h"
#include "device/sum_packing.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

class CudaEvent final : public Event {
 public:
  CudaEvent(int gpu, cudaEvent_t handle) : gpu_(gpu), handle_(handle) {}
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;

  ~CudaEvent() override {
    OnGpu(gpu_, "destroy an event", [&] { return cudaEventDestroy(handle_); }).IgnoreError();
  }

  static cudaEvent_t Handle(const Event& event) {
    return static_cast<const CudaEvent&>(event).handle_;
  }

 private:
  int gpu_;
  cudaEvent_t handle_;
};

class CudaStream final : public Stream {
 public:
  CudaStream(int gpu, cudaStream_t handle) : gpu_(gpu), handle_(handle) {}
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;

  ~CudaStream() override {
    Drain();  // cudaStreamDestroy does not wait.
    Try("destroy a stream", [&] { return cudaStreamDestroy(handle_); });
  }

  cudaStream_t handle() const { return handle_; }

  // With unified addressing the pointers say where they are, so this makes peer copies too.
  void Copy(const std::byte* from, size_t bytes, std::byte* to) override {
    Try("copy", [&] { return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, handle_); });
  }

  void Add(DType dtype, std::span<const Sum> sums) override {
    for (const SumLaunch& launch : PackSums(dtype, sums)) {
      Try("add", [&] { return LaunchSums(dtype, launch, handle_); });
    }
  }

  void Record(Event& event) override {
    Try("record an event", [&] { return cudaEventRecord(CudaEvent::Handle(event), handle_); });
  }

  void Wait(const Event& event) override {
    Try("wait for an event", [&] {
      return cudaStreamWaitEvent(handle_, CudaEvent::Handle(event), cudaEventWaitDefault);
    });
  }

  // Not cudaLaunchHostFunc, whose function is never called once the device has failed.
  void Notify(Callback done) override {
    auto* const pending = new Pending{gpu_, std::exchange(error_, {}), std::move(done)};
    bool queued = false;
    Try("queue a callback", [&] {
      const cudaError_t error = cudaStreamAddCallback(handle_, Call, pending, 0);
      queued = error == cudaSuccess;
      return error == cudaErrorNotSupported ? cudaSuccess : error;  // Under MPS before Volta.
    });
    if (queued) return;
    Drain();
    pending->error.Update(std::exchange(error_, {}));
    Call(handle_, cudaSuccess, pending);
  }

 private:
  struct Pending {
    int gpu;
    absl::Status error;
    Callback done;
  };

  // No CUDA call is allowed in here, so an error has its number and not its text.
  static void CUDART_CB Call(cudaStream_t /*stream*/, cudaError_t error, void* argument) {
    const std::unique_ptr<Pending> pending(static_cast<Pending*>(argument));
    if (error != cudaSuccess) {
      pending->error.Update(absl::InternalError(
          absl::StrCat("GPU ", pending->gpu, " failed with CUDA error ", static_cast<int>(error))));
    }
    std::move(pending->done)(pending->error);
  }

  void Try(std::string_view what, absl::FunctionRef<cudaError_t()> call) {
    error_.Update(OnGpu(gpu_, what, call));
  }

  void Drain() {
    Try("finish its work", [&] { return cudaStreamSynchronize(handle_); });
  }

  int gpu_;
  cudaStream_t handle_;
  absl::Status error_;  // The first since the last Notify().
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int gpu) : gpu_(gpu) {}

  absl::StatusOr<DeviceMemory> Allocate(size_t bytes) override {
    return Own("allocate memory", [&](void** data) { return cudaMalloc(data, bytes); }, cudaFree);
  }

  // Pinned, because a copy to or from pageable memory may block the thread that queues it.
  absl::StatusOr<DeviceMemory> AllocateStaging(size_t bytes) override {
    const auto pin = [&](void** data) { return cudaHostAlloc(data, bytes, cudaHostAllocPortable); };
    return Own("pin host memory", pin, cudaFreeHost);
  }

  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override {
    cudaEvent_t handle = nullptr;
    GRADKV_RETURN_IF_ERROR(OnGpu(gpu_, "create an event", [&] {
      return cudaEventCreateWithFlags(&handle, cudaEventDisableTiming);
    }));
    return std::make_unique<CudaEvent>(gpu_, handle);
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override {
    const absl::ReaderMutexLock lock(AllocationLock());
    GRADKV_RETURN_IF_ERROR(OnGpu(gpu_, "load its kernels", [] { return LoadSumKernels(); }));
    cudaStream_t handle = nullptr;
    GRADKV_RETURN_IF_ERROR(OnGpu(gpu_, "create a stream", [&] {
      return cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking);
    }));
    return std::make_unique<CudaStream>(gpu_, handle);
  }

  bool Reaches(const Device& peer) override {
    const int other = static_cast<const CudaDevice&>(peer).gpu_;
    if (other == gpu_) return true;
    const absl::MutexLock lock(mutex_);
    const auto [entry, is_new] = reached_.try_emplace(other);
    if (is_new) entry->second = EnablePeerAccess(other).ok();
    return entry->second;
  }

 private:
  absl::StatusOr<DeviceMemory> Own(std::string_view what,
                                   absl::FunctionRef<cudaError_t(void**)> allocate,
                                   cudaError_t (*release)(void*)) const {
    void* data = nullptr;
    const absl::ReaderMutexLock lock(AllocationLock());
    GRADKV_RETURN_IF_ERROR(OnGpu(gpu_, what, [&] { return allocate(&data); }));
    return DeviceMemory(static_cast<std::byte*>(data), [gpu = gpu_, release](std::byte* unused) {
      const absl::ReaderMutexLock lock(AllocationLock());
      OnGpu(gpu, "free memory", [&] { return release(unused); }).IgnoreError();
    });
  }

  // This fails too for a GPU that has all the peers that it may have.
  absl::Status EnablePeerAccess(int peer) const {
    const absl::ReaderMutexLock lock(AllocationLock());
    return OnGpu(gpu_, "reach its peer", [&] {
      int possible = 0;
      cudaError_t error = cudaDeviceCanAccessPeer(&possible, gpu_, peer);
      if (error != cudaSuccess) return error;
      error = possible != 0 ? cudaDeviceEnablePeerAccess(peer, 0) : cudaErrorPeerAccessUnsupported;
      return error == cudaErrorPeerAccessAlreadyEnabled ? cudaSuccess : error;
    });
  }

  const int gpu_;
  absl::Mutex mutex_;
  std::map<int, bool> reached_ ABSL_GUARDED_BY(mutex_);
};

// None of these calls needs a current device, so none starts a context.
cudaError_t Describe(int gpu, int count, CudaGpu& out) {
  std::array<char, 32> bus_id{};
  cudaDeviceProp properties{};
  cudaError_t error = cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size(), gpu);
  if (error == cudaSuccess) error = cudaGetDeviceProperties(&properties, gpu);
  out = {.bus_id = bus_id.data(),
         .architecture = 10 * properties.major + properties.minor,
         .uuid = std::string(properties.uuid.bytes, sizeof(properties.uuid.bytes))};
  for (int peer = 0; peer < count && error == cudaSuccess; ++peer) {
    int possible = 0;
    if (peer != gpu) error = cudaDeviceCanAccessPeer(&possible, gpu, peer);
    out.can_access.push_back(possible != 0);
  }
  return error;
}

absl::StatusOr<int> CountCudaDevices() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) == cudaSuccess && driver == 0) {
    return absl::UnavailableError("CUDA finds no GPU (no driver is installed)");
  }
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess && count > 0) return count;
  if (error == cudaSuccess || error == cudaErrorNoDevice) {
    return absl::UnavailableError(
        absl::StrCat("CUDA finds no GPU (", cudaGetErrorString(cudaErrorNoDevice), ")"));
  }
  return absl::InternalError(absl::StrCat("CUDA cannot start: ", cudaGetErrorString(error)));
}

}  // namespace

absl::Status OnGpu(int gpu, std::string_view what, absl::FunctionRef<cudaError_t()> call) {
  cudaError_t error = cudaSetDevice(gpu);
  if (error == cudaSuccess) error = call();
  if (error == cudaSuccess) return absl::OkStatus();
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat("GPU ", gpu, " cannot ", what, ": ", cudaGetErrorString(error))};
}

absl::Mutex& AllocationLock() {
  constinit static absl::Mutex lock(absl::kConstInit);
  return lock;
}

cudaStream_t HandleOf(const Stream& stream) {
  return static_cast<const CudaStream&>(stream).handle();
}

absl::StatusOr<std::vector<CudaGpu>> ListCudaGpus() {
  GRADKV_ASSIGN_OR_RETURN(const int count, CountCudaDevices());
  std::vector<CudaGpu> gpus(count);
  for (int gpu = 0; gpu < count; ++gpu) {
    if (const cudaError_t error = Describe(gpu, count, gpus[gpu]); error != cudaSuccess) {
      return absl::InternalError(
          absl::StrCat("CUDA cannot describe GPU ", gpu, ": ", cudaGetErrorString(error)));
    }
  }
  return gpus;
}

std::unique_ptr<Device> MakeCudaDevice(int gpu) { return std::make_unique<CudaDevice>(gpu); }

}  // namespace gradkv
