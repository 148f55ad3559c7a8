#ifndef GRADKV_SERVER_CLUSTER_MEMBERSHIP_H_
#define GRADKV_SERVER_CLUSTER_MEMBERSHIP_H_

#include <functional>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "server/protocol/ids.h"

namespace gradkv {

// Holds the list of live daemons and each job's record, view included. This daemon is on the list
// for as long as it can reach whoever holds it. On the event loop.
class Membership {
 public:
  // Gets the whole state after every change, perhaps skipping some, or why it is out of reach.
  using Listener = std::function<void(absl::StatusOr<peer::ClusterState>)>;

  // Only after Leave, and once the loop has stopped.
  virtual ~Membership() = default;

  // Keeps trying until Leave.
  virtual void Join(v1::DaemonInfo self, Listener listener) = 0;
  virtual void Update(v1::DaemonInfo self) = 0;
  virtual void Leave() = 0;

  // Replaces the job's record if its revision is still record.revision(). `done` runs when the
  // listener has had a state that shows whether it did, or an error.
  virtual void CompareAndSwap(peer::JobRecord record, absl::AnyInvocable<void() &&> done) = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_CLUSTER_MEMBERSHIP_H_
