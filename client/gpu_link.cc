#include "client/gpu_link.h"

#include <utility>

#include "tensor/status_macros.h"

namespace gradkv::client {

GpuLink::GpuLink(std::shared_ptr<Connection> connection, std::shared_ptr<Gpu> gpu)
    : connection_(std::move(connection)),
      gpu_(std::move(gpu)),
      memory_(std::make_shared<SharedMemory>(connection_, gpu_)) {}

absl::StatusOr<std::shared_ptr<GpuLink>> GpuLink::Open(std::shared_ptr<Connection> connection,
                                                       std::shared_ptr<Gpu> gpu) {
  if (!connection->has_shared_memory()) {
    return absl::FailedPreconditionError("the daemon is reached over TCP");
  }
  std::shared_ptr<GpuLink> link(new GpuLink(std::move(connection), std::move(gpu)));
  GRADKV_RETURN_IF_ERROR(link->TakeEvent().status());
  const absl::Status tried = link->memory().TakeSlot(1).status();
  if (!absl::IsResourceExhausted(tried)) GRADKV_RETURN_IF_ERROR(tried);
  return link;
}

absl::StatusOr<SharedEventPtr> GpuLink::TakeEvent() {
  FreeAbandoned();
  GRADKV_ASSIGN_OR_RETURN(SharedEvent event, IdleOrNewEvent());
  const auto put_back = [self = shared_from_this()](SharedEvent* taken) {
    const absl::MutexLock lock(self->mutex_);
    self->idle_.push_back(std::move(*taken));
    delete taken;
  };
  return SharedEventPtr(new SharedEvent(std::move(event)), put_back);
}

absl::StatusOr<SharedEvent> GpuLink::IdleOrNewEvent() {
  if (const absl::MutexLock lock(mutex_); !idle_.empty()) {
    SharedEvent event = std::move(idle_.back());
    idle_.pop_back();
    return event;
  }
  Gpu::Tether tether = connection_->Tether();
  v1::Request request;
  request.mutable_create_event()->set_gpu(gpu_->uuid());
  GRADKV_ASSIGN_OR_RETURN(const Answer answer,
                          connection_->Call(std::move(request), "create_event"));
  const v1::SharedEvent& made = answer.reply.event();
  GRADKV_ASSIGN_OR_RETURN(Gpu::Event event, gpu_->OpenEvent(made.ipc_handle(), std::move(tether)));
  return SharedEvent{made.id(), std::move(event)};
}

void GpuLink::Abandon(SharedEventPtr event, SlotPtr slot) {
  if (!gpu_->IsPending(event->event)) return;
  if (slot != nullptr) slot->abandoned = true;
  const absl::MutexLock lock(mutex_);
  abandoned_.emplace_back(std::move(event), std::move(slot));
}

void GpuLink::FreeAbandoned() {
  absl::ReleasableMutexLock lock(mutex_);
  auto abandoned = std::exchange(abandoned_, {});
  lock.Release();
  for (auto& [event, slot] : abandoned) Abandon(std::move(event), std::move(slot));
}

void GpuLink::DropEvents() {
  FreeAbandoned();
  const absl::MutexLock lock(mutex_);
  idle_.clear();
}

}  // namespace gradkv::client
