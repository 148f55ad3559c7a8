#ifndef GRADKV_SERVER_PROTOCOL_ELASTIC_DOUBTS_H_
#define GRADKV_SERVER_PROTOCOL_ELASTIC_DOUBTS_H_

#include <set>

#include "server/protocol/elastic/known_record.h"
#include "server/protocol/view.h"

namespace gradkv {

// With a hub each daemon is watched by few others, but it takes half the view to evict one. So
// these are the hosts that `self` must now watch too: those that the record casts doubt on.
std::set<HostId> HostsInDoubt(const View& view, HostId self, const KnownRecord& record);

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_ELASTIC_DOUBTS_H_
