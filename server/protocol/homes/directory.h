#ifndef GRADKV_SERVER_PROTOCOL_HOMES_DIRECTORY_H_
#define GRADKV_SERVER_PROTOCOL_HOMES_DIRECTORY_H_

#include <span>
#include <string_view>

#include "server/protocol/view.h"
#include "server/rows/row_list.h"

namespace gradkv {

// Which host has each asynchronous key, and each shard of every table. The hosts with workers are
// the *homes*. It is rendezvous hashing on the daemons' ids, so a later run on the same daemons
// finds everything where it was, whatever their order.
class Directory {
 public:
  explicit Directory(const View& view);

  std::span<const HostId> homes() const { return view_.worker_hosts(); }
  const Placement& placement() const { return placement_; }

  HostId HomeOfShard(size_t shard) const { return HostId{placement_.home_of[shard]}; }
  HostId HomeOfKey(std::string_view name) const;

 private:
  const View& view_;
  Placement placement_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_HOMES_DIRECTORY_H_
