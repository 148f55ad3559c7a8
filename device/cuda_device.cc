#include "device/cuda_device.h"

#include <cuda_runtime_api.h>

#include <array>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "device/cuda_add.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

static_assert(Stream::kMaxTerms == CudaSum::kMaxTerms);

// The current device belongs to the calling thread, and any thread may call, so every call sets it.
template <typename Call>
absl::Status OnGpu(int gpu, std::string_view what, Call call) {
  cudaError_t error = cudaSetDevice(gpu);
  if (error == cudaSuccess) error = call();
  if (error == cudaSuccess) return absl::OkStatus();
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat("GPU ", gpu, " cannot ", what, ": ", cudaGetErrorString(error))};
}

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

  // With unified addressing the pointers say where they are, so this makes peer copies too.
  void Copy(const std::byte* from, size_t bytes, std::byte* to) override {
    Try("copy", [&] { return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, handle_); });
  }

  void Add(DType dtype, size_t count, std::span<const Term> terms, std::byte* output) override {
    CHECK(terms.size() >= 2 && terms.size() <= kMaxTerms);
    CudaSum sum{.count = count, .output = output};
    for (const Term& term : terms) {
      sum.data[sum.terms] = term.data;
      sum.scales[sum.terms++] = term.scale;
    }
    Try("add", [&] { return LaunchSum(dtype, sum, handle_); });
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
    const absl::Status queued = OnGpu(
        gpu_, "queue a callback", [&] { return cudaStreamAddCallback(handle_, Call, pending, 0); });
    if (queued.ok()) return;
    pending->error.Update(queued);
    Drain();
    error_ = absl::OkStatus();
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

  template <typename Function>
  void Try(std::string_view what, Function call) {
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
    void* data = nullptr;
    GRADKV_RETURN_IF_ERROR(
        OnGpu(gpu_, "allocate memory", [&] { return cudaMalloc(&data, bytes); }));
    return Own(data, cudaFree);
  }

  // Pinned, because a copy to or from pageable memory may block the thread that queues it.
  absl::StatusOr<DeviceMemory> AllocateStaging(size_t bytes) override {
    void* data = nullptr;
    GRADKV_RETURN_IF_ERROR(OnGpu(gpu_, "pin host memory", [&] {
      return cudaHostAlloc(&data, bytes, cudaHostAllocPortable);
    }));
    return Own(data, cudaFreeHost);
  }

  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override {
    cudaEvent_t handle = nullptr;
    GRADKV_RETURN_IF_ERROR(OnGpu(gpu_, "create an event", [&] {
      return cudaEventCreateWithFlags(&handle, cudaEventDisableTiming);
    }));
    return std::make_unique<CudaEvent>(gpu_, handle);
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override {
    cudaStream_t handle = nullptr;
    GRADKV_RETURN_IF_ERROR(OnGpu(gpu_, "create a stream", [&] {
      return cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking);
    }));
    return std::make_unique<CudaStream>(gpu_, handle);
  }

 private:
  DeviceMemory Own(void* data, cudaError_t (*release)(void*)) const {
    return {static_cast<std::byte*>(data), [gpu = gpu_, release](std::byte* unused) {
              OnGpu(gpu, "free memory", [&] { return release(unused); }).IgnoreError();
            }};
  }

  int gpu_;
};

// From the current device, `gpu`. Without peer access, CUDA copies through host memory.
cudaError_t EnablePeers(int gpu, std::span<const int> peers) {
  for (const int peer : peers) {
    if (peer == gpu) continue;
    int possible = 0;
    cudaError_t error = cudaDeviceCanAccessPeer(&possible, gpu, peer);
    if (error == cudaSuccess && possible != 0) error = cudaDeviceEnablePeerAccess(peer, 0);
    if (error != cudaSuccess && error != cudaErrorPeerAccessAlreadyEnabled &&
        error != cudaErrorTooManyPeers) {
      return error;
    }
  }
  return cudaSuccess;
}

// None of these calls needs a current device, so none starts a context.
cudaError_t Describe(int gpu, int count, CudaGpu& out) {
  std::array<char, 32> bus_id{};
  int major = 0;
  int minor = 0;
  cudaError_t error = cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size(), gpu);
  if (error == cudaSuccess)
    error = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu);
  if (error == cudaSuccess)
    error = cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, gpu);
  out = {bus_id.data(), 10 * major + minor};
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
    return absl::UnavailableError("no driver is installed");
  }
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess && count > 0) return count;
  return absl::UnavailableError(
      cudaGetErrorString(error == cudaSuccess ? cudaErrorNoDevice : error));
}

}  // namespace

absl::StatusOr<std::vector<CudaGpu>> ListCudaGpus() {
  const absl::StatusOr<int> count = CountCudaDevices();
  if (!count.ok()) {
    return absl::UnavailableError(
        absl::StrCat("CUDA finds no GPU (", count.status().message(), ")"));
  }
  std::vector<CudaGpu> gpus(*count);
  for (int gpu = 0; gpu < *count; ++gpu) {
    if (const cudaError_t error = Describe(gpu, *count, gpus[gpu]); error != cudaSuccess) {
      return absl::InternalError(
          absl::StrCat("CUDA cannot describe GPU ", gpu, ": ", cudaGetErrorString(error)));
    }
  }
  return gpus;
}

absl::StatusOr<Devices> OpenCudaDevices(std::span<const int> gpus) {
  Devices devices;
  for (const int gpu : gpus) {
    GRADKV_RETURN_IF_ERROR(OnGpu(gpu, "be opened", [&] { return EnablePeers(gpu, gpus); }));
    devices.push_back(std::make_unique<CudaDevice>(gpu));
  }
  return devices;
}

}  // namespace gradkv
