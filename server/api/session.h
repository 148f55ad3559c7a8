#ifndef GRADKV_SERVER_API_SESSION_H_
#define GRADKV_SERVER_API_SESSION_H_

#include "server/api/descriptor_socket.h"
#include "server/daemon.h"
#include "server/io/stream.h"

namespace gradkv {

// What a daemon's sessions share. It outlives them.
struct SessionServices {
  EventLoop& loop;
  Poller& poller;
  Daemon& daemon;
  LocalBackEnd& back_end;
  MemoryBudget& budget;
  DescriptorSocket& descriptors;
  absl::Duration liveness_timeout;
  absl::Duration progress_timeout;
};

// Serves one client's Session stream. On the event loop.
Receiver<v1::Request> AcceptSession(const SessionServices& services, SenderPtr<v1::Reply> sender);

}  // namespace gradkv

#endif  // GRADKV_SERVER_API_SESSION_H_
