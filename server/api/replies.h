#ifndef GRADKV_SERVER_API_REPLIES_H_
#define GRADKV_SERVER_API_REPLIES_H_

// Getting a reply's bytes to the client.

#include "absl/strings/cord.h"
#include "server/io/event_loop.h"
#include "server/io/stream.h"
#include "server/local/local_back_end.h"
#include "tensor/buffer.h"

namespace gradkv {

v1::Reply ReplyWith(const absl::Status& status);

// Sends the reply, in as many parts as it takes to stay under stock clients' size limit.
void SendInParts(Sender<v1::Reply>& sender, v1::Reply reply);

// Copies on several threads, and then runs `then` on the loop. The sizes are equal, and above 0.
void CopyInParallel(EventLoop& loop, const absl::Cord& from, const Buffer& to,
                    EventLoop::Event then);

// The same into device memory, which can fail.
void CopyToDevice(EventLoop& loop, LocalBackEnd& back_end, const absl::Cord& from, Buffer to,
                  LocalReducer::Done then);

}  // namespace gradkv

#endif  // GRADKV_SERVER_API_REPLIES_H_
