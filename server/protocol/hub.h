#ifndef GRADKV_SERVER_PROTOCOL_HUB_H_
#define GRADKV_SERVER_PROTOCOL_HUB_H_

// How daemons say what concerns them all. In a small view each tells every other, in one hop. A
// view that has a hub takes two hops, and needs messages and links only in proportion to its hosts.

#include <cstddef>
#include <optional>
#include <set>

#include "server/protocol/context.h"

namespace gradkv {

// The hosts that `self` pings from the start of the view.
std::set<HostId> WatchedBy(const View& view, HostId self);

// Neither is true in a view without a hub.
bool IsHub(const Context& context);
bool IsSpoke(const Context& context);

// To the hub, or without one to all. Either way this host may be among the receivers.
void SendToHubOrAll(Context& context, const peer::Message& message);
void SendToSpokes(Context& context, const peer::Message& message);

// For a rare message that is not worth a link of its own. The receiver gives it to FollowRoute,
// which returns its first sender, or else nothing and has passed it on.
void SendByWayOfHub(Context& context, HostId to, peer::Message message);
std::optional<HostId> FollowRoute(Context& context, HostId from, const peer::Message& message);

// Tells every host when `voices` hosts have said one thing, with SendToHubOrAll. A hub is one of
// them, and its own message then stands for all.
class RollCall {
 public:
  RollCall(Context& context, size_t voices) : context_(context), voices_(voices) {}

  void Hear(HostId from, const peer::Message& message);  // May be repeated.
  bool complete() const;
  void Reset() { heard_.clear(); }

 private:
  Context& context_;
  const size_t voices_;
  std::set<HostId> heard_;
  peer::Message own_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_HUB_H_
