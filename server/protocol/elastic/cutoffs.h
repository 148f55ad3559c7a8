#ifndef GRADKV_SERVER_PROTOCOL_ELASTIC_CUTOFFS_H_
#define GRADKV_SERVER_PROTOCOL_ELASTIC_CUTOFFS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>

#include "server/protocol/protocol_core.h"

namespace gradkv {

// Lets a step's collectives go on without the hosts that have ended their part in it.
//
// A hub does not name each such host to all, which would take n² messages. The collectives that the
// host joined are complete, and all that remain have joined them too. So another waits only for
// hosts like it when all that remain have begun more than it had, and the hub names them then.
class Cutoffs {
 public:
  explicit Cutoffs(ProtocolCore& core) : core_(core) {}

  void OnPushed(HostId from, const peer::Pushed& pushed);     // Once for each, and not on a spoke.
  void OnMessage(HostId from, const peer::Message& message);  // Cutoff, Overrun or Dropouts.

  bool Advance();  // True if it has done something.
  void Reset() { step_ = {}; }

 private:
  struct OfStep {
    std::optional<uint64_t> heard;  // The latest cutoff. They grow.
    bool overran = false;           // It has said so.

    // On the hub.
    std::optional<uint64_t> open;  // The cutoff of the first dropout that it has yet to name.
    std::set<HostId> dropouts;
    std::set<HostId> accounted_for;  // Those, and the hosts that have overrun `open`.
  };

  void MarkOut(HostId host);
  void NameDropoutsIfAwaited();

  ProtocolCore& core_;
  Context& context_ = core_.context;
  const size_t stepping_hosts_ = context_.departures().active_hosts();
  OfStep step_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ELASTIC_CUTOFFS_H_
