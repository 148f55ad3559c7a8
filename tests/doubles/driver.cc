// The calls of libcuda.so.1. cuda.h gives them C linkage and their versioned names.

#include <cuda.h>

#include <cstdio>
#include <cstring>
#include <map>
#include <optional>
#include <utility>

#include "tests/doubles/copies.h"
#include "tests/doubles/events.h"
#include "tests/doubles/machine.h"
#include "tests/doubles/memory.h"
#include "tests/doubles/streams.h"

using namespace gradkv::doubles;  // NOLINT(google-build-using-namespace): CUDA's names are global.

namespace {

constexpr std::string_view kSyncRule =
    "a whole-device sync is allowed only just before memory is unmapped";
thread_local bool owes_unmapping = false;

void* Pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

template <typename Call>
CUresult OnDevice(CUdevice device, Call call) {
  Gpu* const gpu = FindGpu(device);
  if (gpu == nullptr) return CUDA_ERROR_INVALID_DEVICE;
  call(*gpu);
  return CUDA_SUCCESS;
}

template <typename Call>
CUresult OnStream(CUstream handle, Call call) {
  CurrentGpu();
  const std::shared_ptr<Stream> stream = Stream::Find(handle);
  call(*stream);
  return stream->gpu().failure;
}

template <typename Call>
CUresult OnEvent(CUevent handle, Call call) {
  CurrentGpu();
  const std::shared_ptr<Event> event = Event::Find(handle);
  call(*event);
  return event->gpu().failure;
}

CUresult Release(void* address, Origin origin) {
  Gpu& gpu = CurrentGpu();
  owes_unmapping = false;
  if (gpu.failure == CUDA_SUCCESS) Free(gpu, address, origin);
  return gpu.failure;
}

CUresult Readiness(CUresult result, bool reached) {
  return result == CUDA_SUCCESS && !reached ? CUDA_ERROR_NOT_READY : result;
}

template <typename CudaHandle>
void Pack(const Shareable::Handle& handle, CudaHandle* packed) {
  static_assert(sizeof(handle) <= sizeof(packed->reserved));
  *packed = {};
  std::memcpy(packed->reserved, &handle, sizeof(handle));
}

Shareable::Handle Unpack(const char* packed) {
  Shareable::Handle handle = {};
  std::memcpy(&handle, packed, sizeof(handle));
  return handle;
}

}  // namespace

// ---- Devices and contexts

CUresult cuInit(unsigned /*flags*/) { return Initialize(); }

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  static const auto* const names = new std::map<CUresult, const char*>{
      {CUDA_SUCCESS, "CUDA_SUCCESS"},
      {CUDA_ERROR_INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE"},
      {CUDA_ERROR_OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY"},
      {CUDA_ERROR_NOT_INITIALIZED, "CUDA_ERROR_NOT_INITIALIZED"},
      {CUDA_ERROR_NO_DEVICE, "CUDA_ERROR_NO_DEVICE"},
      {CUDA_ERROR_INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE"},
      {CUDA_ERROR_MAP_FAILED, "CUDA_ERROR_MAP_FAILED"},
      {CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED"},
      {CUDA_ERROR_LAUNCH_FAILED, "CUDA_ERROR_LAUNCH_FAILED"},
      {CUDA_ERROR_NOT_SUPPORTED, "CUDA_ERROR_NOT_SUPPORTED"},
  };
  *name = names->contains(error) ? names->at(error) : "CUDA_ERROR_UNKNOWN";
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) { return cuGetErrorName(error, text); }

CUresult cuDeviceGetCount(int* count) {
  RequireCallable();
  *count = std::ssize(VisibleGpus());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return OnDevice(ordinal, [&](Gpu& gpu) { *device = gpu.device; });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return OnDevice(device, [&](Gpu&) { std::snprintf(name, length, "Simulated GPU"); });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return OnDevice(device, [&](Gpu& gpu) {
    *uuid = {{'\xA5', '\0', '\xFF'}};  // Not text.
    uuid->bytes[15] = static_cast<char>(gpu.physical);
  });
}

CUresult cuDeviceGetPCIBusId(char* id, int length, CUdevice device) {
  return OnDevice(device,
                  [&](Gpu& gpu) { std::snprintf(id, length, "0000:%02X:00.0", gpu.physical + 1); });
}

CUresult cuDeviceCanAccessPeer(int* possible, CUdevice device, CUdevice peer) {
  const Gpu* const other = FindGpu(peer);
  if (other == nullptr) return CUDA_ERROR_INVALID_DEVICE;
  return OnDevice(device, [&](Gpu& gpu) { *possible = CanBePeers(gpu.physical, other->physical); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return OnDevice(device, [&](Gpu& gpu) {
    if (gpu.retains++ == 0) Add(&Counters::contexts, 1);
    *context = &gpu;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return OnDevice(device, [&](Gpu& gpu) {
    Require(gpu.retains-- > 0, "a context must not be released more often than it is retained");
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  *flags = 0;
  return OnDevice(device, [&](Gpu& gpu) { *active = gpu.retains > 0; });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  Require(context != nullptr, "only a context can be pushed");
  ContextStack().push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  Require(!ContextStack().empty(), "a context must be pushed before it is popped");
  Require(!owes_unmapping, kSyncRule);
  if (context != nullptr) *context = ContextStack().back();
  ContextStack().pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  if (!ContextStack().empty()) cuCtxPopCurrent(nullptr);
  return context == nullptr ? CUDA_SUCCESS : cuCtxPushCurrent(context);
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = ContextStack().empty() ? nullptr : ContextStack().back();
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  Stream::AwaitAll(CurrentGpu());
  Require(!std::exchange(owes_unmapping, CurrentGpu().failure == CUDA_SUCCESS), kSyncRule);
  return CurrentGpu().failure;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  Gpu& gpu = CurrentGpu();
  Require(flags == 0 && CanBePeers(gpu.physical, peer->physical),
          "peer access can be enabled only where it is possible, and with no flags");
  const uint64_t bit = uint64_t{1} << peer->physical;
  return (gpu.peers.fetch_or(bit) & bit) != 0 ? CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED
                                              : CUDA_SUCCESS;
}

// ---- Memory

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  Gpu& gpu = CurrentGpu();
  if (gpu.failure != CUDA_SUCCESS) return gpu.failure;
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  *address = reinterpret_cast<CUdeviceptr>(AllocateDevice(gpu, size));
  return *address == 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** address, size_t size, unsigned /*flags*/) {
  *address = AllocatePinned(CurrentGpu(), size);
  return *address == nullptr ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) { return Release(Pointer(address), Origin::kAllocated); }
CUresult cuMemFreeHost(void* address) { return Release(address, Origin::kPinned); }

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  RequireCallable();
  const std::optional<Extent> extent = Find(Pointer(address));
  if (!extent.has_value()) return CUDA_ERROR_INVALID_VALUE;
  if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
    *static_cast<int*>(value) = extent->gpu->device;
  } else {
    Require(attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE, "this attribute is not simulated");
    *static_cast<unsigned*>(value) =
        extent->on_device() ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
  }
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return CopyAsync(Pointer(to), Pointer(from), bytes, Direction::kDeviceToDevice, stream);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return CopyAsync(to, Pointer(from), bytes, Direction::kToHost, stream);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return CopyAsync(Pointer(to), from, bytes, Direction::kToDevice, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  return FillAsync(Pointer(to), value, bytes, stream);
}

// ---- Streams and events

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  *stream = Stream::Create(CurrentGpu(), (flags & CU_STREAM_NON_BLOCKING) == 0);
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  return OnStream(stream, [&](Stream&) { Stream::Destroy(stream); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return OnStream(stream, [](Stream& found) { found.Queue([] {}).Await(); });
}

CUresult cuStreamQuery(CUstream stream) {
  bool idle = false;
  const CUresult result = OnStream(stream, [&](Stream& found) { idle = found.End().Reached(); });
  return Readiness(result, idle);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  return OnStream(stream, [&](Stream& found) { Event::Find(event)->Hold(found); });
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback call, void* data, unsigned flags) {
  Require(flags == 0, "a callback takes no flags");
  if (const CUresult failure = OnStream(stream, [](Stream&) {}); failure != CUDA_SUCCESS) {
    return failure;
  }
  const std::shared_ptr<Stream> found = Stream::Find(stream);
  found->Queue([=, &gpu = found->gpu()] { call(stream, gpu.failure, data); });
  return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn call, void* data) {
  return OnStream(stream, [&](Stream& found) { found.QueueWork([=] { call(data); }); });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  *event = Event::Create(CurrentGpu(), flags);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  return OnEvent(event, [&](Event&) { Event::Destroy(event); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return OnEvent(event, [&](Event& found) { found.Record(*Stream::Find(stream)); });
}

CUresult cuEventQuery(CUevent event) {
  bool reached = false;
  const CUresult result = OnEvent(event, [&](Event& found) { reached = found.Reached(); });
  return Readiness(result, reached);
}

CUresult cuEventSynchronize(CUevent event) {
  return OnEvent(event, [](Event& found) { found.Await(); });
}

// ---- Between processes

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  CurrentGpu();
  if (Fails("ipc-export")) return CUDA_ERROR_NOT_SUPPORTED;
  Pack(Export(Pointer(address)), handle);
  return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  Gpu& gpu = CurrentGpu();
  if (Fails("ipc-open")) return CUDA_ERROR_MAP_FAILED;
  void* opened = nullptr;
  const CUresult result =
      Import(gpu, Unpack(handle.reserved), flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, &opened);
  *address = reinterpret_cast<CUdeviceptr>(opened);
  return result;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return Release(Pointer(address), Origin::kImported);
}

CUresult cuIpcGetEventHandle(CUipcEventHandle* handle, CUevent event) {
  if (Fails("ipc-export")) return CUDA_ERROR_NOT_SUPPORTED;
  return OnEvent(event, [&](Event& found) { Pack(found.Export(), handle); });
}

CUresult cuIpcOpenEventHandle(CUevent* event, CUipcEventHandle handle) {
  Gpu& gpu = CurrentGpu();
  if (Fails("ipc-open")) return CUDA_ERROR_MAP_FAILED;
  *event = Event::Import(gpu, Unpack(handle.reserved));
  return *event == nullptr ? CUDA_ERROR_MAP_FAILED : CUDA_SUCCESS;
}
