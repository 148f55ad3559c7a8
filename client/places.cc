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

std::shared_ptr<SharedMemory> Places::Host() {
  const absl::MutexLock lock(host_mutex_);
  const std::shared_ptr<Connection> connection = session_->connection();
  if (host_ == nullptr || host_->connection() != connection) {
    host_ = std::make_shared<SharedMemory>(connection);
  }
  return host_;
}

absl::StatusOr<Places::OnGpuPtr> Places::Use(int ordinal) {
  const absl::MutexLock lock(mutex_);
  const std::shared_ptr<Connection> connection = session_->connection();
  const auto known = gpus_.find(ordinal);
  if (known != gpus_.end() && known->second->connection == connection) return known->second;
  GRADKV_ASSIGN_OR_RETURN(const std::shared_ptr<Gpu> gpu,
                          known != gpus_.end() ? known->second->gpu : Gpu::Open(ordinal));
  const absl::StatusOr<std::shared_ptr<GpuLink>> link = GpuLink::Open(connection, gpu);
  if (!link.ok()) {
    GRADKV_RETURN_IF_ERROR(session_->CheckOpen(absl::StrCat("GPU ", ordinal)));
    if (!connection->dropped()) WarnOfStaging(*gpu, link.status());
  }
  return gpus_[ordinal] = std::make_shared<OnGpu>(OnGpu{gpu, link.value_or(nullptr), connection});
}

absl::StatusOr<Buffer> Places::AllocateForCaller(size_t bytes, std::optional<int> gpu) {
  if (gpu) {
    GRADKV_ASSIGN_OR_RETURN(const OnGpuPtr place, Use(*gpu));
    // Device memory dies with the daemon that made it, and an elastic job's worker does not.
    const bool shared = bytes > 0 && place->link != nullptr && !session_->elastic();
    return shared ? place->link->memory().AllocateForCaller(bytes) : place->gpu->Allocate(bytes);
  }
  const std::shared_ptr<SharedMemory> host = Host();
  if (bytes == 0 || !host->connection()->has_shared_memory()) return AllocateOnHeap(bytes);
  absl::StatusOr<Buffer> shared = host->AllocateForCaller(bytes);
  return !shared.ok() && host->connection()->dropped() ? AllocateOnHeap(bytes) : shared;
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
    if (place->link != nullptr) place->link->DropEvents();
  }
}

}  // namespace gradkv::client
