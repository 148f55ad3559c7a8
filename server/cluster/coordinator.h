#ifndef GRADKV_SERVER_CLUSTER_COORDINATOR_H_
#define GRADKV_SERVER_CLUSTER_COORDINATOR_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "server/cluster/membership.h"
#include "server/io/event_loop.h"
#include "server/io/stream.h"

namespace gradkv {

// Holds the cluster's state for the daemons that attend. It decides nothing. It answers a
// daemon at once, and tells the rest of changes at a pace that suits their number. On the event
// loop.
class Coordinator {
 public:
  explicit Coordinator(EventLoop& loop) : loop_(loop) {}

  Receiver<peer::Attendance> Accept(SenderPtr<peer::ClusterState> sender);

 private:
  struct Attendee {
    SenderPtr<peer::ClusterState> sender;
    std::optional<v1::DaemonInfo> daemon;
    uint64_t swaps_seen = 0;
    uint64_t changes_seen = 0;
  };

  void OnMessage(Attendee& attendee, peer::Attendance message);
  void Swap(peer::JobRecord record);
  void OnChange();
  void Announce();
  void Tell(Attendee& attendee, peer::ClusterState& state) const;
  peer::ClusterState State() const;

  EventLoop& loop_;
  std::map<uint64_t, Attendee> attendees_;  // By stream, oldest first.
  uint64_t last_stream_ = 0;
  std::map<std::string, peer::JobRecord> jobs_;
  uint64_t last_revision_ = 0;
  uint64_t changes_ = 0;
  bool announcing_ = false;
  absl::Time announced_at_ = absl::InfinitePast();
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_CLUSTER_COORDINATOR_H_
