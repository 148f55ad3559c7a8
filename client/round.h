#ifndef GRADKV_CLIENT_ROUND_H_
#define GRADKV_CLIENT_ROUND_H_

#include <optional>
#include <string_view>

#include "client/lanes.h"
#include "client/session.h"
#include "client/transfer.h"
#include "gradkv/v1/gradkv.pb.h"

namespace gradkv::client {

// One call that holds its name's turn.
struct Round {
  std::string_view call;  // For errors: "push".
  TurnPtr turn;
  v1::Request request;
  Transfer transfer;
  std::optional<KeyFacts> creates;
};

// Copies the input and sends the request, both on the caller's thread, so that the daemon sees a
// thread's calls in their order. It waits for the daemon only if it needs a new slot or event. The
// output is filled and the turn ended before `on_answer` runs. A round that fails leaves its lane
// as it was.
void SendRound(Session& session, Lanes& lanes, Round round, Session::OnAnswer on_answer);

}  // namespace gradkv::client

#endif  // GRADKV_CLIENT_ROUND_H_
