#ifndef GRADKV_SERVER_CLUSTER_MEMBERSHIP_H_
#define GRADKV_SERVER_CLUSTER_MEMBERSHIP_H_

#include <functional>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "gradkv/v1/peer.pb.h"

namespace gradkv {

namespace peer = v1::peer;

// A swap to such a record removes it.
inline bool IsEmpty(const peer::JobRecord& record) {
  return record.holders().empty() && record.waiting().empty() && !record.has_elastic();
}

// Holds the list of live daemons and each job's record, view included. This daemon is on the list
// for as long as it can reach whoever holds it. On the event loop.
class Membership {
 public:
  // Gets the whole state after every change, perhaps skipping some, or why it is out of reach.
  using Listener = std::function<void(absl::StatusOr<peer::ClusterState>)>;

  // Only after Leave, and once the loop has stopped.
  virtual ~Membership() = default;

  // Whether the records outlive every daemon. If so, no state is older than the one before it, also
  // across an error, and the listener gets an error before the others can see this daemon go.
  virtual bool durable() const = 0;

  // Keeps trying until Leave.
  virtual void Join(v1::DaemonInfo self, Listener listener) = 0;
  virtual void Update(v1::DaemonInfo self) = 0;
  virtual void Leave() = 0;

  // Replaces the job's record if its revision is still record.revision(). `done` runs when the
  // listener has had a state that shows whether it did, or an error. A swap may also be lost with
  // a connection, and then the state shows the record unchanged.
  virtual void CompareAndSwap(peer::JobRecord record, absl::AnyInvocable<void() &&> done) = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_CLUSTER_MEMBERSHIP_H_
