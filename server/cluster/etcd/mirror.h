#ifndef GRADKV_SERVER_CLUSTER_ETCD_MIRROR_H_
#define GRADKV_SERVER_CLUSTER_ETCD_MIRROR_H_

// What a cluster keeps in etcd. It outlives the daemons, so later versions must go on reading it:
//
//   /gradkv/CLUSTER/daemons/ID   a DaemonInfo, on that daemon's lease; ID is 16 hexadecimal digits
//   /gradkv/CLUSTER/jobs/JOB     a JobRecord, whose `revision` is the key's and is not in the value
//
// In CLUSTER and JOB, every byte but a letter, a digit, '-', '.' and '_' is percent-encoded. Other
// keys under the prefix are passed over.

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "etcd/etcd.pb.h"
#include "server/cluster/membership.h"

namespace gradkv {

namespace etcd = ::etcdserverpb;

// A copy of a cluster's keys as they were at one revision, which never goes back. Every transaction
// that it makes also reads them all, so that its response shows the outcome. No I/O.
class EtcdMirror {
 public:
  explicit EtcdMirror(std::string_view cluster);

  // Writes the daemon's entry, unless that has changed since this copy.
  etcd::TxnRequest Enter(const v1::DaemonInfo& daemon, int64_t lease) const;

  // Takes effect only while the writer's entry is on this lease.
  etcd::TxnRequest Swap(peer::JobRecord record, uint64_t writer, int64_t lease) const;

  etcd::TxnRequest Remove(std::span<const uint64_t> daemons) const;
  etcd::WatchRequest WatchFromHere() const;

  // For the header of a write that was sent after this copy was made. An error if it shows that
  // the copy is not of that etcd's past.
  absl::Status CheckHistory(const etcd::ResponseHeader& header);

  void Apply(const etcd::TxnResponse& response);
  void Apply(const etcd::WatchResponse& response);

  int64_t revision() const { return revision_; }
  const etcd::KeyValue* FindEntry(uint64_t daemon) const;

  // DataLoss, with the key, if a value cannot be read.
  absl::StatusOr<peer::ClusterState> State() const;

 private:
  std::string DaemonKey(uint64_t id) const;
  std::string JobKey(std::string_view name) const;
  etcd::TxnRequest ThenReadAll(etcd::TxnRequest request) const;

  const std::string prefix_;
  const std::string prefix_end_;
  std::map<std::string, etcd::KeyValue> keys_;
  int64_t revision_ = 0;
  uint64_t etcd_cluster_ = 0;
  bool rolled_back_ = false;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_CLUSTER_ETCD_MIRROR_H_
