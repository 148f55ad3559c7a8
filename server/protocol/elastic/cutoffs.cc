#include "server/protocol/elastic/cutoffs.h"

#include <algorithm>
#include <utility>

namespace gradkv {

void Cutoffs::OnPushed(HostId from, const peer::Pushed& pushed) {
  const View& view = context_.view();
  if (!view.has_hub()) {
    MarkOut(from);
    return core_.sums.OnHostInactive();
  }
  if (std::ranges::none_of(view.host(from).workers(), &peer::Worker::stepping)) return;
  step_.dropouts.insert(from);
  step_.accounted_for.insert(from);
  if (step_.dropouts.size() == stepping_hosts_) return;
  if (!step_.open) {
    step_.open = pushed.collectives();
    peer::Message message = context_.NewMessage();
    message.mutable_cutoff()->set_collectives(pushed.collectives());
    context_.Send(view.hosts(), message);
  }
  NameDropoutsIfAwaited();
}

void Cutoffs::OnMessage(HostId from, const peer::Message& message) {
  if (message.has_cutoff()) {
    if (step_.heard >= message.cutoff().collectives()) return;
    step_.heard = message.cutoff().collectives();
    step_.overran = false;
  } else if (message.has_overrun()) {
    if (step_.open != message.overrun().collectives()) return;
    if (step_.accounted_for.insert(from).second) NameDropoutsIfAwaited();
  } else {
    for (const uint32_t host : message.dropouts().hosts()) {
      if (host >= context_.view().hosts().size()) {
        return context_.FailOnMalformed(from, "list of hosts");
      }
      MarkOut(HostId{host});
    }
    core_.sums.OnHostInactive();
  }
}

bool Cutoffs::Advance() {
  if (!step_.heard || step_.overran || core_.collectives.begun() <= *step_.heard) return false;
  step_.overran = true;
  peer::Message message = context_.NewMessage();
  message.mutable_overrun()->set_collectives(*step_.heard);
  context_.Send(kHub, std::move(message));
  return true;
}

void Cutoffs::MarkOut(HostId host) {
  for (const Rank rank : context_.view().RanksOn(host)) context_.departures().MarkLeft(rank);
}

void Cutoffs::NameDropoutsIfAwaited() {
  if (step_.accounted_for.size() < stepping_hosts_) return;
  step_.open.reset();
  step_.accounted_for = step_.dropouts;
  peer::Message message = context_.NewMessage();
  for (const HostId host : step_.dropouts) message.mutable_dropouts()->add_hosts(Number(host));
  context_.Send(context_.view().hosts(), message);
}

}  // namespace gradkv
