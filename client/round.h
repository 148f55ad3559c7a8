#ifndef GRADKV_CLIENT_ROUND_H_
#define GRADKV_CLIENT_ROUND_H_

#include <string_view>

#include "client/lanes.h"
#include "client/session.h"
#include "client/shared_memory.h"
#include "client/transfer.h"
#include "gradkv/v1/gradkv.pb.h"

namespace gradkv::client {

// One call that holds its name's turn.
struct Round {
  std::string_view call;  // For errors: "push".
  TurnPtr turn;
  v1::Request request;
  Transfer transfer;
};

// Copies the input and sends the request; it waits only if the name needs a new slot. The output
// is filled and the turn ended before `on_answer` runs. A round that fails leaves its lane as it
// was.
void SendRound(Session& session, SharedMemory& memory, Lanes& lanes, Round round,
               Session::OnAnswer on_answer);

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_ROUND_H_
