#ifndef GRADKV_SERVER_API_DIRECT_STREAM_H_
#define GRADKV_SERVER_API_DIRECT_STREAM_H_

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/api/descriptor_socket.h"
#include "server/io/event_loop.h"
#include "server/io/poller.h"
#include "server/io/stream.h"

namespace gradkv {

// Gives a local client the socket that Join.direct describes, and serves it. Closing the result
// closes `rpc` too, after the last reply. The receiver's `on_end` is told the cause, which may be
// that the client has left megabytes unread for `patience`. On the event loop.
absl::StatusOr<SenderPtr<v1::Reply>> OpenDirectStream(EventLoop& loop, Poller& poller,
                                                      const Lifeline& lifeline,
                                                      absl::Duration patience, size_t memory_limit,
                                                      SenderPtr<v1::Reply> rpc,
                                                      Receiver<v1::Request> receiver);

}  // namespace gradkv

#endif  // GRADKV_SERVER_API_DIRECT_STREAM_H_
