#ifndef GRADKV_SERVER_EXCHANGE_RELAY_H_
#define GRADKV_SERVER_EXCHANGE_RELAY_H_

#include <string>

#include "absl/functional/any_invocable.h"
#include "server/io/stream.h"
#include "server/protocol/call.h"

namespace gradkv {

// Makes a reader's call on a daemon that has the job, as a reader there, on a connection of its
// own. `answer` gets the whole reply, once. On the event loop.
void Relay(Dialer& dialer, const v1::DaemonInfo& holder, const std::string& job, Call call,
           absl::AnyInvocable<void(v1::Reply) &&> answer);

}  // namespace gradkv

#endif  // GRADKV_SERVER_EXCHANGE_RELAY_H_
