#include "server/protocol/departures.h"

#include <algorithm>

namespace gradkv {

Departures::Departures(const View& view) : view_(view), closed_(view.world_size()) { Reset(); }

void Departures::Reset() {
  left_.assign(view_.world_size(), false);
  active_hosts_ = view_.worker_hosts().size();
  present_on_.clear();
  for (const HostId host : view_.hosts()) present_on_.push_back(view_.RanksOn(host).size());
  for (int number = 0; view_.elastic() && number < view_.world_size(); ++number) {
    if (!view_.worker(Rank{number}).stepping()) MarkLeft(Rank{number});
  }
}

bool Departures::gone(Rank rank) const {
  return view_.elastic() ? view_.worker(rank).vacant() : left(rank) || closed(rank);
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

std::optional<Rank> Departures::Supplier() const {
  if (view_.elastic()) return Rank{0};
  const auto first = std::find(left_.begin(), left_.end(), false);
  if (first == left_.end()) return std::nullopt;
  return static_cast<Rank>(first - left_.begin());
}

}  // namespace gradkv
