#ifndef GRADKV_SERVER_EXCHANGE_PEER_LINKS_H_
#define GRADKV_SERVER_EXCHANGE_PEER_LINKS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "server/io/stream.h"
#include "server/protocol/view.h"

namespace gradkv {

// One job's streams to and from the other daemons in its view. With a hub, all but the watched ones
// are dialled on first use. On the event loop.
class PeerLinks {
 public:
  // Each is kept until Close and the end of the last stream, and so may keep this object alive.
  struct Listener {
    std::function<void(HostId, std::string_view why)> lost;
    std::function<void(const absl::Status&)> failed;  // The job has failed on another daemon.
    std::function<void()> closed;                     // The last stream has ended.
  };

  void Open(const View& view, HostId self, Dialer& dialer, const Listener& listener);

  // Pings the host from now on, as well as those that the view gives this one. May be repeated.
  void Watch(HostId host);

  void Send(HostId to, peer::Message message);

  // Another daemon's link to this one, on which it would hear of the job's failure.
  void AddInbound(SenderPtr<v1::Error> sender) { inbound_.push_back(std::move(sender)); }

  // With a failure, tells the other daemons and drops what is queued. Without, delivers the last
  // small messages. May be repeated.
  void Close(const absl::Status& failure);

  bool open() const { return open_streams_ > 0; }

 private:
  // Each has a connection of its own. Behind tensors, pings would have a busy link taken for dead.
  enum class Lane : uint8_t {
    kWatched,  // Pings, and all small messages.
    kUrgent,   // Small messages with a priority, to a host that is not watched.
    kBulk,
  };

  struct Plan {
    View view;
    HostId self;
    std::map<HostId, Address> addresses;
    Dialer& dialer;
    Listener listener;
  };

  void SendWhole(HostId to, peer::Message message);
  Lane LaneFor(HostId to, const peer::Message& message) const;
  Sender<peer::Frame>& LinkTo(HostId host, Lane lane);

  std::unique_ptr<const Plan> plan_;  // From Open until Close.
  std::map<std::pair<HostId, Lane>, SenderPtr<peer::Frame>> outbound_;
  std::vector<SenderPtr<v1::Error>> inbound_;
  size_t open_streams_ = 0;
};

// Answers a link with the job's failure, and ends it.
void ReportFailure(Sender<v1::Error>& link, const absl::Status& failure);

}  // namespace gradkv

#endif  // GRADKV_SERVER_EXCHANGE_PEER_LINKS_H_
