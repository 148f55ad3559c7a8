#ifndef GRADKV_SERVER_PROTOCOL_OWNERSHIP_H_
#define GRADKV_SERVER_PROTOCOL_OWNERSHIP_H_

// Who sums which part of a tensor. Every daemon works this out alone and gets the same answer.

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "server/protocol/ids.h"

namespace gradkv {

// The part of each tensor that each daemon should own so that an all-reduce takes the least time,
// given NIC speeds above 0. The result has the worker hosts, then the helpers, and sums to 1.
//
// With n worker hosts and a tensor of M bytes, a worker host that owns s of it moves
// M·(1 + (n - 2)·s) bytes each way, and a helper M·n·s.
std::vector<double> OwnerShares(std::span<const double> worker_hosts,
                                std::span<const double> helpers);

// A tensor cut into equal chunks, whose owners interleave in proportion to their shares.
class ChunkLayout {
 public:
  // All hosts must cut alike, and a compressed tensor's result depends on its cut.
  struct Cut {
    size_t most_bytes;  // A multiple of 8.

    // Among many owners, one chunk each is enough, where there would otherwise be four.
    bool sparing = false;
  };

  // Even an empty tensor has one chunk, and chunk 0's owner depends on the shares and the name
  // alone.
  ChunkLayout(std::span<const double> shares, std::string_view name, size_t bytes, Cut cut);

  static ChunkLayout Whole(size_t bytes) { return ChunkLayout(bytes); }  // One chunk, of host 0.

  size_t count() const { return owners_.size(); }
  HostId owner(size_t chunk) const { return owners_[chunk]; }
  size_t offset(size_t chunk) const { return chunk * stride_; }
  size_t size(size_t chunk) const;

  size_t BytesOwnedBy(HostId host) const;

 private:
  explicit ChunkLayout(size_t bytes) : bytes_(bytes), stride_(bytes), owners_(1) {}

  size_t bytes_;
  size_t stride_;
  std::vector<HostId> owners_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_OWNERSHIP_H_
