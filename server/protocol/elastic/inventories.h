#ifndef GRADKV_SERVER_PROTOCOL_ELASTIC_INVENTORIES_H_
#define GRADKV_SERVER_PROTOCOL_ELASTIC_INVENTORIES_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "server/protocol/context.h"
#include "server/protocol/elastic/holdings.h"

namespace gradkv {

// The first stage of a handover: every daemon learns what all of them hold.
class Inventories {
 public:
  explicit Inventories(Context& context) : context_(context) {}

  void Announce(const Holdings& holdings);
  void OnMessage(HostId from, const peer::Message& message);  // May be repeated.

  bool complete() const { return complete_; }

  // Once, when complete. It is the same on all hosts, and in the form that a hub sends: what
  // several hosts say of a key in the same way stands once.
  peer::Handover Take() { return std::move(merged_); }

 private:
  using Parts = std::map<uint64_t, peer::Handover>;

  void Merge();

  Context& context_;
  std::map<HostId, Parts> parts_;
  size_t whole_ = 0;  // How many hosts' parts have all come.
  bool complete_ = false;
  peer::Handover merged_;
};

// The first host's progress counts, with the latest checkpoint of any.
void MergeProgress(const peer::Progress& progress, std::optional<peer::Progress>& into);

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ELASTIC_INVENTORIES_H_
