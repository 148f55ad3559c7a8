// Stands in for the static CUDA runtime. As in CUDA, its handles and error numbers are the
// driver's.

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <mutex>
#include <set>

#include "tests/doubles/copies.h"
#include "tests/doubles/machine.h"

using namespace gradkv::doubles;  // NOLINT(google-build-using-namespace): CUDA's names are global.

namespace {

cudaError_t Error(CUresult result) { return static_cast<cudaError_t>(result); }

CUdeviceptr Address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// The runtime starts the driver by itself.
template <typename Call>
cudaError_t Started(Call call) {
  const CUresult result = cuInit(0);
  return Error(result == CUDA_SUCCESS ? call() : result);
}

// It retains each context once, and for ever.
CUresult Context(int device, CUcontext* context) {
  static std::mutex mutex;
  static auto* const retained = new std::set<int>;
  const std::lock_guard lock(mutex);
  *context = FindGpu(device);
  if (*context == nullptr) return CUDA_ERROR_INVALID_DEVICE;
  return retained->insert(device).second ? cuDevicePrimaryCtxRetain(context, device) : CUDA_SUCCESS;
}

}  // namespace

const char* cudaGetErrorString(cudaError_t error) {
  const char* text = nullptr;
  cuGetErrorString(static_cast<CUresult>(error), &text);
  return text;
}

cudaError_t cudaDriverGetVersion(int* version) { return Error(cuDriverGetVersion(version)); }

cudaError_t cudaGetDeviceCount(int* count) {
  return Started([&] { return cuDeviceGetCount(count); });
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int length, int device) {
  return Started([&] { return cuDeviceGetPCIBusId(id, length, device); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {};
  properties->major = 8;
  return Started([&] {
    cuDeviceGetName(properties->name, sizeof(properties->name), device);
    return cuDeviceGetUuid_v2(&properties->uuid, device);
  });
}

cudaError_t cudaDeviceCanAccessPeer(int* possible, int device, int peer) {
  return Started([&] { return cuDeviceCanAccessPeer(possible, device, peer); });
}

cudaError_t cudaSetDevice(int device) {
  return Started([&] {
    CUcontext context = nullptr;
    const CUresult result = Context(device, &context);
    return result == CUDA_SUCCESS ? cuCtxSetCurrent(context) : result;
  });
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  CUcontext context = nullptr;
  const CUresult result = Context(peer, &context);
  return Error(result == CUDA_SUCCESS ? cuCtxEnablePeerAccess(context, flags) : result);
}

cudaError_t cudaDeviceSynchronize() { Broken("nothing may wait for a whole device"); }

cudaError_t cudaMalloc(void** address, size_t size) {
  *address = nullptr;
  return size == 0 ? cudaSuccess : Error(cuMemAlloc(reinterpret_cast<CUdeviceptr*>(address), size));
}

cudaError_t cudaFree(void* address) {
  return address == nullptr ? cudaSuccess : Error(cuMemFree(Address(address)));
}

cudaError_t cudaHostAlloc(void** address, size_t size, unsigned flags) {
  *address = nullptr;
  return size == 0 ? cudaSuccess : Error(cuMemHostAlloc(address, size, flags));
}

cudaError_t cudaFreeHost(void* address) {
  return address == nullptr ? cudaSuccess : Error(cuMemFreeHost(address));
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const CUresult result =
      CopyAsync(to, from, bytes, static_cast<Direction>(kind), stream, Pageable::kRefused);
  return Error(result);
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return Error(cuMemsetD8Async(Address(to), value, bytes, stream));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return Error(cuStreamCreate(stream, flags));
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return Error(cuStreamDestroy(stream)); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return Error(cuStreamQuery(stream)); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return Error(cuStreamSynchronize(stream));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return Error(cuStreamWaitEvent(stream, event, flags));
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t call, void* data,
                                  unsigned flags) {
  return Error(cuStreamAddCallback(stream, reinterpret_cast<CUstreamCallback>(call), data, flags));
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t call, void* data) {
  return Error(cuLaunchHostFunc(stream, call, data));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return Error(cuEventCreate(event, flags));
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return Error(cuEventDestroy(event)); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return Error(cuEventQuery(event)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return Error(cuEventSynchronize(event)); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return Error(cuEventRecord(event, stream));
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* address) {
  return Error(cuIpcGetMemHandle(reinterpret_cast<CUipcMemHandle*>(handle), Address(address)));
}

cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t* handle, cudaEvent_t event) {
  return Error(cuIpcGetEventHandle(reinterpret_cast<CUipcEventHandle*>(handle), event));
}
