#include "server/protocol/hub.h"

#include <utility>

namespace gradkv {

std::set<HostId> WatchedBy(const View& view, HostId self) {
  std::set<HostId> watched = {kHub};
  if (!view.has_hub() || self == kHub) {
    watched.insert(view.hosts().begin(), view.hosts().end());
  } else if (view.elastic()) {
    // These find a host that is lost together with the hub, or with a whole row of neighbours.
    const size_t count = view.hosts().size();
    for (const size_t stride : {size_t{1}, count / 2}) {
      watched.insert(view.hosts()[(Number(self) + stride) % count]);
    }
  }
  watched.erase(self);
  return watched;
}

bool IsHub(const Context& context) { return context.view().has_hub() && context.self() == kHub; }

bool IsSpoke(const Context& context) { return context.view().has_hub() && context.self() != kHub; }

void SendToHubOrAll(Context& context, const peer::Message& message) {
  const View& view = context.view();
  context.Send(view.has_hub() ? view.hosts().first(1) : view.hosts(), message);
}

void SendToSpokes(Context& context, const peer::Message& message) {
  context.Send(context.view().hosts().subspan(1), message);
}

void SendByWayOfHub(Context& context, HostId to, peer::Message message) {
  if (!IsSpoke(context) || to == kHub || to == context.self()) {
    return context.Send(to, std::move(message));
  }
  message.mutable_route()->set_from(Number(context.self()));
  message.mutable_route()->set_to(Number(to));
  context.Send(kHub, std::move(message));
}

std::optional<HostId> FollowRoute(Context& context, HostId from, const peer::Message& message) {
  if (!message.has_route()) return from;
  const peer::Message::Route& route = message.route();
  const size_t hosts = context.view().hosts().size();
  if (route.from() >= hosts || route.to() >= hosts) {
    context.FailOnMalformed(from, "route");
    return std::nullopt;
  }
  if (HostId{route.to()} == context.self()) return HostId{route.from()};
  context.Send(HostId{route.to()}, message);
  return std::nullopt;
}

void RollCall::Hear(HostId from, const peer::Message& message) {
  if (!heard_.insert(from).second || !IsHub(context_)) return;
  if (from == kHub) own_ = message;
  if (complete()) SendToSpokes(context_, own_);
}

bool RollCall::complete() const {
  return IsSpoke(context_) ? heard_.contains(kHub) : heard_.size() == voices_;
}

}  // namespace gradkv
