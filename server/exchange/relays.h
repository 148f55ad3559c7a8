#ifndef GRADKV_SERVER_EXCHANGE_RELAYS_H_
#define GRADKV_SERVER_EXCHANGE_RELAYS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "absl/functional/any_invocable.h"
#include "server/io/stream.h"
#include "server/protocol/call.h"

namespace gradkv {

// Makes readers' calls on a daemon that has their job, as a reader there. A session's calls that
// overlap share a stream, and so keep their order. On the event loop.
class Relays {
 public:
  using Answer = absl::AnyInvocable<void(v1::Reply) &&>;

  // The budget counts a reply's data until the reader has it.
  Relays(Dialer& dialer, MemoryBudget& budget) : dialer_(dialer), budget_(budget) {}

  // `answer` gets the whole reply, once.
  void Pass(const v1::DaemonInfo& holder, const std::string& job, Call call, Answer answer);

 private:
  struct Trip {
    Call call;
    Answer answer;
    v1::Reply reply;
    absl::Status refusal;  // There is no room for the reply.
  };

  struct Line {
    uint64_t session;
    SenderPtr<v1::Request> stream;
    std::map<uint64_t, Trip> trips;  // By request.
  };
  using Ptr = std::shared_ptr<Line>;

  Ptr Open(const Address& address, const std::string& host, const std::string& job,
           uint64_t session);
  void OnReply(Line& line, const v1::Reply& part);
  void Append(const v1::Reply& part, Trip& trip);
  void OnEnd(Line& line, const absl::Status& why);

  Dialer& dialer_;
  MemoryBudget& budget_;
  std::map<uint64_t, Ptr> lines_;  // By session, while it has trips.
  uint64_t last_request_ = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_EXCHANGE_RELAYS_H_
