#include "client/places.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "tensor/status_macros.h"

namespace gradkv::client {
namespace {

absl::StatusOr<Buffer> AllocateOnHeap(size_t bytes) {
  auto* data = static_cast<std::byte*>(std::calloc(std::max<size_t>(bytes, 1), 1));
  if (data == nullptr) {
    return absl::ResourceExhaustedError(absl::StrCat("no memory for ", bytes, " bytes"));
  }
  return Buffer(std::shared_ptr<std::byte[]>(data, std::free), bytes);
}

}  // namespace

absl::StatusOr<const Places::OnGpu*> Places::Use(int ordinal) {
  const absl::MutexLock lock(mutex_);
  if (const auto known = gpus_.find(ordinal); known != gpus_.end()) return &known->second;
  GRADKV_ASSIGN_OR_RETURN(const std::shared_ptr<Gpu> gpu, Gpu::Open(ordinal));
  const absl::StatusOr<std::shared_ptr<GpuLink>> link = GpuLink::Open(session_, gpu);
  if (!link.ok()) {
    GRADKV_RETURN_IF_ERROR(session_->CheckOpen(absl::StrCat("GPU ", ordinal)));
    WarnOfStaging(*gpu, link.status());
  }
  return &(gpus_[ordinal] = {gpu, link.value_or(nullptr)});
}

absl::StatusOr<Buffer> Places::AllocateForCaller(size_t bytes, std::optional<int> gpu) {
  const bool shared = bytes > 0 && session_->has_shared_memory();
  if (!gpu) return shared ? host_->AllocateForCaller(bytes) : AllocateOnHeap(bytes);
  GRADKV_ASSIGN_OR_RETURN(const OnGpu* place, Use(*gpu));
  return shared && place->link != nullptr ? place->link->memory().AllocateForCaller(bytes)
                                          : place->gpu->Allocate(bytes);
}

void Places::WarnOfStaging(const Gpu& gpu, const absl::Status& cause) {
  if (warned_.exchange(true)) return;
  std::cerr << absl::StrCat(
      "gradkv: tensors on GPU ", gpu.ordinal(),
      " go through host memory, which is slower than CUDA IPC: ", cause.message(), "\n");
}

void Places::DropEvents() {
  const absl::MutexLock lock(mutex_);
  for (const auto& [ordinal, place] : gpus_) {
    if (place.link != nullptr) place.link->DropEvents();
  }
}

}  // namespace gradkv::client
