#ifndef GRADKV_SERVER_PROTOCOL_HOMES_DIRECTORY_H_
#define GRADKV_SERVER_PROTOCOL_HOMES_DIRECTORY_H_

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "server/protocol/view.h"
#include "server/rows/row_list.h"
#include "server/store/key_definition.h"

namespace gradkv {

// Which host has each asynchronous key, and each shard of every table. The hosts with workers are
// the *homes*. It is rendezvous hashing on the daemons' ids, so a later run on the same daemons
// finds everything where it was, whatever their order. In an elastic job the runner-up keeps a
// *backup*, and so has the copy when it becomes the home.
class Directory {
 public:
  explicit Directory(const View& view);

  std::span<const HostId> homes() const { return homes_; }
  const Placement& placement() const { return placements_.front(); }
  std::span<const Placement> placements() const { return placements_; }  // Then the backups'.

  HostId HomeOfShard(size_t shard) const { return HostId{placement().home_of[shard]}; }
  HostId HomeOfKey(std::string_view name) const;
  PartSet ShardsAt(HostId home) const;

  // All that have a copy. Where there is a home, it is first.
  std::vector<HostId> HoldersOf(std::string_view name, const KeyDefinition& key, size_t part) const;
  PartSet PartsOn(HostId host, std::string_view name, const KeyDefinition& key) const;

 private:
  std::span<const HostId> homes_;
  std::vector<Placement> placements_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_HOMES_DIRECTORY_H_
