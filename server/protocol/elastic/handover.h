#ifndef GRADKV_SERVER_PROTOCOL_ELASTIC_HANDOVER_H_
#define GRADKV_SERVER_PROTOCOL_ELASTIC_HANDOVER_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "server/protocol/elastic/holdings.h"
#include "server/protocol/elastic/inventories.h"
#include "server/protocol/hub.h"
#include "server/protocol/protocol_core.h"

namespace gradkv {

// The start of a view, in which each daemon gets what it is now to hold from one that has the
// newest copy. That gives a newcomer the keys, rebuilds a lost backup, and relieves a daemon that
// is leaving. A new job gets its checkpoint instead. peer.Handover has the stages. A view change
// may cut it short at any point, and the next takes up what is left.
class Handover {
 public:
  Handover(ProtocolCore& core, Holdings& holdings);

  void Begin() { inventories_.Announce(holdings_); }
  void OnMessage(HostId from, const peer::Message& whole);
  void OnTakeOver(const Errands::Request& request);

  bool settled() const { return stage_ >= peer::Handover::STAGE_DROPPED; }
  bool done() const { return stage_ > peer::Handover::STAGE_DROPPED; }

 private:
  // The newest copy of one part.
  struct Source {
    uint64_t version = 0;
    HostId host{};
  };

  // All that the inventories say of one key.
  struct Census {
    const peer::Handover::Key* newest = nullptr;
    bool confirmed = false;
    std::vector<Source> parts;
  };

  struct Fetch {
    v1::checkpoint::Entry entry;
    uint64_t generation = 0;
    Source source;
  };

  void Announce(peer::Handover message);
  bool AllHaveReachedStage() const;
  void Advance();
  void Restore();
  absl::Status Plan(const peer::Handover& all);
  std::map<std::string, Census> TakeCensus(const peer::Handover& all) const;
  absl::Status PlanKey(const std::string& name, const Census& census);
  void FetchMore();
  absl::Status Install(const Fetch& fetch, const Letter& letter);
  void OnFetched(const Fetch& fetch, const absl::Status& status);
  void DropTheRest();

  ProtocolCore& core_;
  Context& context_ = core_.context;
  const Directory& directory_ = core_.keys.site().directory;
  Holdings& holdings_;

  int stage_ = peer::Handover::STAGE_INVENTORY;  // The last that this host has announced.
  bool working_ = false;
  Inventories inventories_{context_};
  RollCall fetched_{context_, context_.view().hosts().size()};
  RollCall dropped_{context_, context_.view().hosts().size()};
  std::deque<Fetch> fetches_;
  size_t in_flight_ = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ELASTIC_HANDOVER_H_
