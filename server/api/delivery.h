#ifndef GRADKV_SERVER_API_DELIVERY_H_
#define GRADKV_SERVER_API_DELIVERY_H_

#include <functional>

#include "server/api/session_memory.h"
#include "server/io/event_loop.h"
#include "server/local/local_back_end.h"

namespace gradkv {

// Puts a reply's bytes where the client wants them, or where they are cheapest for it to get.
// `send` runs once, on the loop, and keeps `memory` alive until then.
void Deliver(EventLoop& loop, LocalBackEnd& back_end, SessionMemory& memory,
             const SessionMemory::Placement& placement, v1::Reply reply,
             const std::function<void(v1::Reply)>& send);

}  // namespace gradkv

#endif  // GRADKV_SERVER_API_DELIVERY_H_
