#include "client/gpu/gpu.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "client/fork.h"
#include "client/gpu/driver.h"
#include "tensor/status.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

CUdeviceptr AddressOf(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }

std::byte* PointerTo(CUdeviceptr address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

CUstream Native(GpuStream stream) { return static_cast<CUstream>(stream); }

template <typename Handle>
absl::StatusOr<Handle> ReadHandle(std::string_view bytes) {
  Handle handle;
  if (bytes.size() != sizeof(handle.reserved)) {
    return absl::FailedPreconditionError("the daemon gave no CUDA IPC handle");
  }
  bytes.copy(handle.reserved, bytes.size());
  return handle;
}

}  // namespace

absl::StatusOr<int> Gpu::Holding(const void* data) {
  GRADKV_ASSIGN_OR_RETURN(const Driver* cuda, Driver::Get());
  const auto ask = [&](CUpointer_attribute attribute, void* answer) {
    return cuda->cuPointerGetAttribute(answer, attribute, AddressOf(data));
  };
  unsigned int type = 0;
  CUresult result = ask(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, &type);
  if (result == CUDA_ERROR_INVALID_VALUE ||
      (result == CUDA_SUCCESS && type == CU_MEMORYTYPE_HOST)) {
    return absl::InvalidArgumentError("the tensor has a stream, but is not in a GPU's memory");
  }
  int ordinal = 0;
  if (result == CUDA_SUCCESS) result = ask(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, &ordinal);
  GRADKV_RETURN_IF_ERROR(cuda->Check("find the tensor's GPU", result));
  return ordinal;
}

absl::StatusOr<std::shared_ptr<Gpu>> Gpu::Open(int ordinal) {
  GRADKV_ASSIGN_OR_RETURN(const Driver* cuda, Driver::Get());
  std::shared_ptr<Gpu> gpu(new Gpu(*cuda, ordinal));
  const std::string what = absl::StrCat("open GPU ", ordinal);
  GRADKV_RETURN_IF_ERROR(cuda->Check(what, cuda->cuDeviceGet(&gpu->device_, ordinal)));
  CUuuid uuid;
  GRADKV_RETURN_IF_ERROR(cuda->Check(what, cuda->cuDeviceGetUuid_v2(&uuid, gpu->device_)));
  gpu->uuid_.assign(uuid.bytes, sizeof(uuid.bytes));
  CUcontext context = nullptr;
  GRADKV_RETURN_IF_ERROR(cuda->Check(what, cuda->cuDevicePrimaryCtxRetain(&context, gpu->device_)));
  gpu->context_ = context;
  CUstream stream = nullptr;
  GRADKV_RETURN_IF_ERROR(gpu->Run(
      "make a stream", [&] { return cuda->cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING); }));
  gpu->stream_ = stream;
  return gpu;
}

Gpu::~Gpu() {
  if (stream_ != nullptr) Free([&] { return cuda_.cuStreamDestroy(Native(stream_)); });
  if (context_ != nullptr && CheckNotForked().ok()) cuda_.cuDevicePrimaryCtxRelease(device_);
}

absl::Status Gpu::Run(std::string_view what, absl::FunctionRef<int()> call) const {
  CUresult result = cuda_.cuCtxPushCurrent(context_);
  if (result == CUDA_SUCCESS) {
    result = static_cast<CUresult>(call());
    CUcontext ours = nullptr;
    cuda_.cuCtxPopCurrent(&ours);
  }
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  return WithContext(absl::StrCat("GPU ", ordinal_), cuda_.Check(what, result));
}

void Gpu::Free(absl::FunctionRef<int()> call) const {
  if (CheckNotForked().ok()) Run("free", call).IgnoreError();
}

absl::StatusOr<Buffer> Gpu::Allocate(size_t bytes) const {
  if (bytes == 0) return Buffer(nullptr, 0, ordinal_);
  CUdeviceptr address = 0;
  GRADKV_RETURN_IF_ERROR(Run("allocate", [&] { return cuda_.cuMemAlloc(&address, bytes); }));
  const auto free = [self = shared_from_this()](std::byte* data) {
    self->Free([&] {
      self->cuda_.cuCtxSynchronize();
      return self->cuda_.cuMemFree(AddressOf(data));
    });
  };
  Buffer buffer({PointerTo(address), free}, bytes, ordinal_);
  GRADKV_RETURN_IF_ERROR(Run(
      "clear memory", [&] { return cuda_.cuMemsetD8Async(address, 0, bytes, Native(stream_)); }));
  GRADKV_RETURN_IF_ERROR(Await(stream_));
  return buffer;
}

absl::StatusOr<Buffer> Gpu::OpenMemory(std::string_view handle, size_t bytes, User user,
                                       Tether tether) const {
  GRADKV_ASSIGN_OR_RETURN(const auto native, ReadHandle<CUipcMemHandle>(handle));
  CUdeviceptr address = 0;
  GRADKV_RETURN_IF_ERROR(Run("open the daemon's memory", [&] {
    return cuda_.cuIpcOpenMemHandle(&address, native, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  }));
  const auto close = [self = shared_from_this(), user,
                      tether = std::move(tether)](std::byte* data) {
    self->Free([&] {
      if (user == User::kCaller) self->cuda_.cuCtxSynchronize();
      return self->cuda_.cuIpcCloseMemHandle(AddressOf(data));
    });
  };
  return Buffer({PointerTo(address), close}, bytes, ordinal_);
}

absl::StatusOr<Gpu::Event> Gpu::OpenEvent(std::string_view handle, Tether tether) const {
  GRADKV_ASSIGN_OR_RETURN(const auto native, ReadHandle<CUipcEventHandle>(handle));
  CUevent event = nullptr;
  GRADKV_RETURN_IF_ERROR(
      Run("open the daemon's event", [&] { return cuda_.cuIpcOpenEventHandle(&event, native); }));
  return Event(event, [self = shared_from_this(), tether = std::move(tether)](CUevent opened) {
    self->Free([&] { return self->cuda_.cuEventDestroy(opened); });
  });
}

absl::Status Gpu::QueueCopy(std::byte* to, const std::byte* from, size_t bytes,
                            GpuStream stream) const {
  return Run("copy the tensor", [&] {
    return cuda_.cuMemcpyDtoDAsync(AddressOf(to), AddressOf(from), bytes, Native(stream));
  });
}

absl::Status Gpu::QueueRecord(const Event& event, GpuStream stream) const {
  return Run("record an event on the tensor's stream",
             [&] { return cuda_.cuEventRecord(event.get(), Native(stream)); });
}

absl::Status Gpu::QueueWait(const Event& event, GpuStream stream) const {
  return Run("order the tensors' streams",
             [&] { return cuda_.cuStreamWaitEvent(Native(stream), event.get(), 0); });
}

absl::Status Gpu::Await(GpuStream stream) const {
  return Run("wait for a stream", [&] { return cuda_.cuStreamSynchronize(Native(stream)); });
}

bool Gpu::IsPending(const Event& event) const {
  CUresult result = CUDA_SUCCESS;
  Run("query an event", [&] { return result = cuda_.cuEventQuery(event.get()); }).IgnoreError();
  return result == CUDA_ERROR_NOT_READY;
}

absl::Status Gpu::CopyToHost(std::byte* to, const std::byte* from, size_t bytes,
                             GpuStream stream) const {
  GRADKV_RETURN_IF_ERROR(Run("copy the tensor to the host", [&] {
    return cuda_.cuMemcpyDtoHAsync(to, AddressOf(from), bytes, Native(stream));
  }));
  return Await(stream);
}

absl::Status Gpu::Copy(std::byte* to, const std::byte* from, size_t bytes) const {
  GRADKV_RETURN_IF_ERROR(QueueCopy(to, from, bytes, stream_));
  return Await(stream_);
}

absl::Status Gpu::CopyFromHost(std::byte* to, const std::byte* from, size_t bytes) const {
  GRADKV_RETURN_IF_ERROR(Run("copy the result from the host", [&] {
    return cuda_.cuMemcpyHtoDAsync(AddressOf(to), from, bytes, Native(stream_));
  }));
  return Await(stream_);
}

}  // namespace gradkv::client
