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
class Departures {
 public:
  explicit Departures(const View& view);

  // Both may be repeated.
  void MarkLeft(Rank rank);
  void MarkClosed(Rank rank);

  bool left(Rank rank) const { return left_[Number(rank)]; }
  bool closed(Rank rank) const { return closed_[Number(rank)]; }
  bool all_closed() const { return closed_count_ == closed_.size(); }

  size_t PresentOn(HostId host) const { return present_on_[Number(host)]; }
  size_t active_hosts() const { return active_hosts_; }
  std::optional<Rank> LowestPresent() const;

  // Hosts with a rank that closed without leaving, and so will never come to another round.
  const std::set<HostId>& deserted_hosts() const { return deserted_hosts_; }

 private:
  const View& view_;
  std::vector<bool> left_;
  std::vector<bool> closed_;
  size_t closed_count_ = 0;
  std::vector<size_t> present_on_;
  size_t active_hosts_;
  std::set<HostId> deserted_hosts_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_DEPARTURES_H_
