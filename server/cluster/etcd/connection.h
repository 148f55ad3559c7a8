#ifndef GRADKV_SERVER_CLUSTER_ETCD_CONNECTION_H_
#define GRADKV_SERVER_CLUSTER_ETCD_CONNECTION_H_

#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "etcd/etcd.pb.h"
#include "server/cluster/etcd/config.h"
#include "server/io/event_loop.h"

namespace gradkv {

namespace etcd = ::etcdserverpb;

// Calls to one member of etcd. On the event loop. It may be destroyed in any of its callbacks,
// which cancels the calls and leaves their callbacks out.
class EtcdConnection {
 public:
  template <typename Response>
  using Then = std::function<void(const Response&)>;

  // `failed` runs in place of a call's own callback, and when the watch ends. A call fails after
  // `patience`, and at once on a member that knows of no leader.
  static std::unique_ptr<EtcdConnection> Open(EventLoop& loop, const EtcdConfig& config,
                                              const Address& member, absl::Duration patience,
                                              Then<absl::Status> failed);

  virtual ~EtcdConnection() = default;

  virtual void Transact(etcd::TxnRequest request, Then<etcd::TxnResponse> then) = 0;
  virtual void Watch(etcd::WatchRequest request, Then<etcd::WatchResponse> each) = 0;  // Once.
  virtual void Grant(int64_t seconds, Then<etcd::LeaseTerm> then) = 0;
  virtual void Renew(int64_t lease, Then<etcd::LeaseTerm> then) = 0;

  // This call outlives the connection, and keeps the loop from stopping for up to a second.
  virtual void Revoke(int64_t lease) = 0;
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_CLUSTER_ETCD_CONNECTION_H_
