#ifndef GRADKV_SERVER_CLUSTER_COORDINATOR_CLIENT_H_
#define GRADKV_SERVER_CLUSTER_COORDINATOR_CLIENT_H_

#include <cstdint>
#include <deque>
#include <utility>

#include "proto/address.h"
#include "server/cluster/membership.h"
#include "server/io/event_loop.h"
#include "server/io/stream.h"

namespace gradkv {

// Membership as a daemon's Coordinator holds it. That may be this daemon's own.
class CoordinatorClient final : public Membership {
 public:
  CoordinatorClient(EventLoop& loop, Dialer& dialer, Address coordinator)
      : loop_(loop), dialer_(dialer), coordinator_(std::move(coordinator)) {}

  bool durable() const override { return false; }
  void Join(v1::DaemonInfo self, Listener listener) override;
  void Update(v1::DaemonInfo self) override;
  void Leave() override;
  void CompareAndSwap(peer::JobRecord record, absl::AnyInvocable<void() &&> done) override;

 private:
  void Connect();
  void OnState(peer::ClusterState state);
  void OnEnd(const absl::Status& status);
  void FinishSwaps(uint64_t count);

  EventLoop& loop_;
  Dialer& dialer_;
  const Address coordinator_;
  v1::DaemonInfo self_;
  Listener listener_;
  bool heard_ = false;  // A state has come on this stream.
  bool left_ = false;

  SenderPtr<peer::Attendance> stream_;
  std::deque<absl::AnyInvocable<void() &&>> swaps_;  // In flight, oldest first.
  uint64_t swaps_finished_ = 0;                      // On this stream.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_CLUSTER_COORDINATOR_CLIENT_H_
