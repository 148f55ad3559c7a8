#ifndef GRADKV_SERVER_IO_POLLER_H_
#define GRADKV_SERVER_IO_POLLER_H_

#include <array>
#include <cstdint>
#include <memory>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/io/event_loop.h"
#include "server/io/file_descriptor.h"

namespace gradkv {

// Turns the readiness of plain sockets into events.
class Poller {
 public:
  static absl::StatusOr<std::unique_ptr<Poller>> Start(EventLoop& loop);

  // On the loop. Runs `event` once, when the descriptor has one of epoll's `conditions` or has hung
  // up, and instead of an earlier event for it. It must stay open until then. False if the kernel
  // has no room.
  bool Once(int descriptor, uint32_t conditions, EventLoop::Event event);

  // Not on the loop. The poller must outlive the loop's last event.
  void Stop();

 private:
  struct Awaited {
    uint32_t serial;  // Tells news for this event from news for one that it replaced.
    EventLoop::Event event;
  };

  explicit Poller(EventLoop& loop);

  void Watch();
  void OnReady(uint64_t token);

  EventLoop& loop_;
  const FileDescriptor epoll_;
  const FileDescriptor stop_;
  absl::flat_hash_map<int, Awaited> awaited_;
  uint32_t last_serial_ = 0;

  // One may be running the loop for as long as that has events, and the other then goes on.
  std::array<std::thread, 2> threads_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_IO_POLLER_H_
