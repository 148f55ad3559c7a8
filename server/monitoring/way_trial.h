#ifndef GRADKV_SERVER_MONITORING_WAY_TRIAL_H_
#define GRADKV_SERVER_MONITORING_WAY_TRIAL_H_

// Both ends of Peer.Absorb, with which one daemon tries its way to another. On the event loop.

#include "absl/time/time.h"
#include "server/io/event_loop.h"
#include "server/io/inquirer.h"

namespace gradkv {

// Beyond its own duration, for connecting and for the last receipt.
inline constexpr absl::Duration kTrialPatience = absl::Seconds(5);

// Times a few round trips, and then sends at full speed for `duration`, unless that is 0.
void TryWay(EventLoop& loop, Inquirer& inquirer, const Address& address, uint64_t daemon,
            absl::Duration duration, Respond<v1::ProbeReply> respond);

Receiver<v1::peer::Ballast> AbsorbBallast(const v1::DaemonInfo& self,
                                          const SenderPtr<v1::peer::Receipt>& sender);

}  // namespace gradkv

#endif  // GRADKV_SERVER_MONITORING_WAY_TRIAL_H_
