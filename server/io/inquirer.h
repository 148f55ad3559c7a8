#ifndef GRADKV_SERVER_IO_INQUIRER_H_
#define GRADKV_SERVER_IO_INQUIRER_H_

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/io/stream.h"

namespace gradkv {

// Takes the outcome of a unary RPC, once.
template <typename Reply>
using Respond = absl::AnyInvocable<void(absl::StatusOr<Reply>) &&>;

// Asks other daemons what no job depends on, each time on a new connection. On the event loop.
class Inquirer {
 public:
  virtual ~Inquirer() = default;

  virtual void GetStatus(const Address& address, const v1::StatusRequest& request,
                         absl::Duration timeout, Respond<v1::StatusReply> respond) = 0;
  virtual void Probe(const Address& address, const v1::ProbeRequest& request,
                     absl::Duration timeout, Respond<v1::ProbeReply> respond) = 0;
  virtual SenderPtr<v1::peer::Ballast> Absorb(const Address& address,
                                              Receiver<v1::peer::Receipt> receiver) = 0;

  // Cancels all that is under way.
  virtual void HangUp() = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_IO_INQUIRER_H_
