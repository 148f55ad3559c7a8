#include "server/protocol/elastic/doubts.h"

#include <cstdint>

#include "server/protocol/elastic/succession.h"

namespace gradkv {

std::set<HostId> HostsInDoubt(const View& view, HostId self, const KnownRecord& record) {
  const peer::Succession& succession = record.succession();
  if (!view.has_hub() || !IsSealed(succession) ||
      succession.view().incarnation() != view.proto().incarnation() ||
      succession.view().number() != view.proto().number()) {
    return {};
  }
  std::set<uint64_t> daemons;
  for (const auto& [daemon, since] : record.absent()) daemons.insert(daemon);
  for (const peer::Succession::Report& report : succession.reports()) {
    // One that suspects most of the view is itself cut off.
    if (2 * report.suspects_size() > succession.view().hosts_size()) continue;
    for (const auto& suspect : report.suspects()) daemons.insert(suspect.daemon());
  }
  for (const auto& eviction : succession.evicted()) daemons.erase(eviction.daemon());

  std::set<HostId> hosts;
  for (const HostId host : view.hosts()) {
    if (host != self && daemons.contains(view.host(host).daemon().id())) hosts.insert(host);
  }
  return hosts;
}

}  // namespace gradkv
