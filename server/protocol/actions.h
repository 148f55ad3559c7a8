#ifndef GRADKV_SERVER_PROTOCOL_ACTIONS_H_
#define GRADKV_SERVER_PROTOCOL_ACTIONS_H_

#include <cstddef>
#include <cstdint>
#include <variant>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "server/local/local_pass.h"
#include "server/protocol/ids.h"

namespace gradkv {

// What the protocol wants done, in any order.
struct Actions {
  struct Send {
    HostId to;
    peer::Message message;
  };

  struct Answer {
    uint64_t call;
    v1::Reply reply;  // With no id.
  };

  // Arithmetic for any thread. It touches no state of the protocol.
  struct Computation {
    size_t bytes;  // Roughly what it reads.
    absl::AnyInvocable<void() &&> run;
  };

  // Each must be reported to OnTaskDone, also after the job has failed.
  struct Task {
    uint64_t id;
    std::variant<Computation, LocalPass> work;
  };

  std::vector<Send> sends;
  std::vector<Answer> answers;
  std::vector<Task> tasks;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ACTIONS_H_
