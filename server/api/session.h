#ifndef GRADKV_SERVER_API_SESSION_H_
#define GRADKV_SERVER_API_SESSION_H_

#include <cstddef>
#include <cstdint>
#include <functional>

#include "server/api/descriptor_socket.h"
#include "server/api/guard.h"
#include "server/daemon.h"
#include "server/io/stream.h"
#include "server/monitoring/call_record.h"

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
  size_t most_tensor_bytes;
  size_t most_sessions;
  std::function<void(CallRecord)> record;  // May be null.
};

// A daemon's clients. On the event loop, and it outlives them.
class Sessions {
 public:
  explicit Sessions(SessionServices services);

  // Serves one Session stream, or ends it with ResourceExhausted if there are too many.
  Receiver<v1::Request> Accept(Access access, SenderPtr<v1::Reply> sender);

  size_t count() const { return count_; }

 private:
  const SessionServices services_;
  MemoryBudget read_only_;
  size_t count_ = 0;
  uint64_t last_serial_ = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_API_SESSION_H_
