#include "tests/doubles/events.h"

#include <atomic>
#include <chrono>
#include <map>
#include <thread>
#include <utility>

struct CUevent_st {};

namespace gradkv::doubles {
namespace {

// An interprocess event's records, counted over all processes. If one dies with a record queued,
// the event is never reached.
struct Records {
  std::atomic<uint64_t> made;
  std::atomic<uint64_t> reached;
};

Records& RecordsIn(const Shareable& shared) { return *reinterpret_cast<Records*>(shared.data()); }

struct EventRegistry {
  std::mutex mutex;
  std::map<CUevent, std::shared_ptr<Event>> events;
};

EventRegistry& Events() {
  static auto* const registry = new EventRegistry;
  return *registry;
}

CUevent Keep(std::shared_ptr<Event> event) {
  auto* const handle = new CUevent_st;  // Never freed, so that a stale handle stays invalid.
  const std::lock_guard lock(Events().mutex);
  Events().events[handle] = std::move(event);
  return handle;
}

}  // namespace

CUevent Event::Create(Gpu& gpu, unsigned flags) {
  std::shared_ptr<Shareable> shared;
  if ((flags & CU_EVENT_INTERPROCESS) != 0) {
    Require((flags & CU_EVENT_DISABLE_TIMING) != 0,
            "an interprocess event must have timing disabled");
    shared = Shareable::Create(sizeof(Records), gpu.physical);
  }
  return Keep(std::make_shared<Event>(gpu, std::move(shared)));
}

CUevent Event::Import(Gpu& gpu, const Shareable::Handle& handle) {
  std::shared_ptr<Shareable> shared = Shareable::Open(handle);
  if (shared == nullptr) return nullptr;
  return Keep(std::make_shared<Event>(gpu, std::move(shared)));
}

void Event::Destroy(CUevent handle) {
  const std::shared_ptr<Event> event = Find(handle);
  const std::lock_guard lock(Events().mutex);
  Events().events.erase(handle);
}

std::shared_ptr<Event> Event::Find(CUevent handle) {
  const std::lock_guard lock(Events().mutex);
  const auto found = Events().events.find(handle);
  Require(found != Events().events.end(), "an event must exist when it is used");
  const std::shared_ptr<Shareable>& shared = found->second->shared_;
  Require(shared == nullptr || !shared->freed(),
          "an imported event must not be used after its exporter destroys it");
  return found->second;
}

Shareable::Handle Event::Export() const {
  Require(shared_ != nullptr && !shared_->imported(),
          "only an event that was created with the interprocess flag can be exported");
  return shared_->handle();
}

void Event::Record(Stream& stream) {
  Require(&stream.gpu() == &gpu_, "an event must be recorded on a stream of its own device");
  const std::lock_guard lock(mutex_);
  const uint64_t number = shared_ == nullptr ? 0 : ++RecordsIn(*shared_).made;
  point_ = stream.Queue([shared = shared_, number] {
    if (shared == nullptr) return;
    std::atomic<uint64_t>& reached = RecordsIn(*shared).reached;
    for (uint64_t seen = reached; seen < number;) reached.compare_exchange_weak(seen, number);
  });
}

Stream::Point Event::Latest() {
  const std::lock_guard lock(mutex_);
  return point_;
}

bool Event::Reached() {
  if (shared_ == nullptr) return Latest().Reached();
  if (Fails("ipc-order")) return true;
  const uint64_t made = RecordsIn(*shared_).made;
  return Latest().Reached() && RecordsIn(*shared_).reached >= made;
}

void Event::Await() {
  Latest().Await();
  while (shared_ != nullptr && !Reached()) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

void Event::Hold(Stream& stream) {
  const Stream::Point point = Latest();
  Require(shared_ == nullptr || !point.Reached() || Reached(),
          "another process's event must be polled until it is reached before a stream waits for "
          "it, since that process may die");
  stream.Queue([point] { point.Await(); });
}

}  // namespace gradkv::doubles
