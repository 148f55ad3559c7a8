#ifndef GRADKV_SERVER_PROTOCOL_VIEW_H_
#define GRADKV_SERVER_PROTOCOL_VIEW_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/protocol/ids.h"
#include "server/protocol/ownership.h"

namespace gradkv {

inline constexpr int kMaxWorldSize = 1 << 16;
inline constexpr size_t kMaxChunkBytes = size_t{2} << 20;

inline constexpr HostId kHub{0};  // In a view that has one.

// A job's daemons and workers, checked and indexed. Hosts with workers come first.
class View {
 public:
  static absl::StatusOr<View> Parse(peer::View proto);

  const peer::View& proto() const { return proto_; }
  const peer::View::Host& host(HostId id) const {
    return proto_.hosts(static_cast<int>(Number(id)));
  }

  const peer::Worker& worker(Rank rank) const {
    return host(HostOf(rank)).workers(PlaceOnHost(rank));
  }

  bool elastic() const { return proto_.has_elastic(); }
  bool has_hub() const { return has_hub_; }  // peer.proto explains it.
  int world_size() const { return static_cast<int>(host_of_.size()); }
  std::span<const HostId> hosts() const { return hosts_; }
  std::span<const HostId> worker_hosts() const { return hosts().first(worker_host_count_); }
  std::optional<HostId> FindDaemon(uint64_t daemon) const;

  bool Contains(Rank rank) const { return Number(rank) >= 0 && Number(rank) < world_size(); }
  HostId HostOf(Rank rank) const { return host_of_[Number(rank)]; }
  std::span<const Rank> RanksOn(HostId host) const { return ranks_on_[Number(host)]; }
  int PlaceOnHost(Rank rank) const;  // Its index in RanksOn.

  ChunkLayout Layout(std::string_view name, size_t bytes) const {
    return {shares_, name, bytes, {proto_.chunk_bytes()}};
  }

  // For a tensor that travels uncompressed. Links idle while the first chunk goes out and the last
  // comes back, so slow ones get smaller chunks.
  ChunkLayout PlainLayout(std::string_view name, size_t bytes) const {
    return {shares_, name, bytes, plain_cut_};
  }
  size_t plain_chunk_bytes() const { return plain_cut_.most_bytes; }

  size_t owner_count() const;

  std::string Describe(Rank rank) const;  // "rank 5 (host gpu-3)"
  std::string Describe(HostId id) const;  // "the daemon on gpu-3 (10.0.0.3:7070) with rank 5"

 private:
  View() = default;

  peer::View proto_;
  std::vector<HostId> hosts_;
  size_t worker_host_count_ = 0;
  bool has_hub_ = false;
  ChunkLayout::Cut plain_cut_{};
  std::vector<HostId> host_of_;
  std::vector<std::vector<Rank>> ranks_on_;
  std::vector<double> shares_;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_PROTOCOL_VIEW_H_
