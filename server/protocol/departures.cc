#include "server/protocol/departures.h"

#include <algorithm>

namespace gradkv {

Departures::Departures(const View& view)
    : view_(view),
      left_(view.world_size()),
      closed_(view.world_size()),
      active_hosts_(view.worker_hosts().size()) {
  for (const HostId host : view.hosts()) present_on_.push_back(view.RanksOn(host).size());
}

void Departures::MarkLeft(Rank rank) {
  if (left(rank)) return;
  left_[Number(rank)] = true;
  if (--present_on_[Number(view_.HostOf(rank))] == 0) --active_hosts_;
}

void Departures::MarkClosed(Rank rank) {
  if (closed(rank)) return;
  closed_[Number(rank)] = true;
  ++closed_count_;
  if (!left(rank)) deserted_hosts_.insert(view_.HostOf(rank));
}

std::optional<Rank> Departures::LowestPresent() const {
  const auto first = std::find(left_.begin(), left_.end(), false);
  if (first == left_.end()) return std::nullopt;
  return static_cast<Rank>(first - left_.begin());
}

}  // namespace gradkv
