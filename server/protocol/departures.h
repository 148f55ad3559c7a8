#ifndef GRADKV_SERVER_PROTOCOL_DEPARTURES_H_
#define GRADKV_SERVER_PROTOCOL_DEPARTURES_H_

#include <cstddef>
#include <optional>
#include <set>
#include <vector>

#include "server/protocol/ids.h"
#include "server/protocol/view.h"

namespace gradkv {

// Which ranks have left or closed, as far as this daemon has heard. A rank is *present* until it
// leaves, even if it closes: rounds still wait for it. A host is *active* while it has such a rank.
//
// In an elastic job this is about one step: a rank leaves it when it commits, and one that does not
// step is never in it.
class Departures {
 public:
  explicit Departures(const View& view);

  void Reset();

  // Both may be repeated.
  void MarkLeft(Rank rank);
  void MarkClosed(Rank rank);

  bool left(Rank rank) const { return left_[Number(rank)]; }
  bool closed(Rank rank) const { return closed_[Number(rank)]; }
  bool gone(Rank rank) const;  // It will push nothing more, in any step.
  bool all_closed() const { return closed_count_ == closed_.size(); }

  size_t PresentOn(HostId host) const { return present_on_[Number(host)]; }
  size_t active_hosts() const { return active_hosts_; }
  std::optional<Rank> Supplier() const;  // Of new keys' values.

  // Hosts with a rank that closed without leaving, and so will never come to another round.
  const std::set<HostId>& deserted_hosts() const { return deserted_hosts_; }

 private:
  const View& view_;
  std::vector<bool> left_;
  std::vector<bool> closed_;
  size_t closed_count_ = 0;
  std::vector<size_t> present_on_;
  size_t active_hosts_ = 0;
  std::set<HostId> deserted_hosts_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_DEPARTURES_H_
