#ifndef GRADKV_SERVER_CLUSTER_ETCD_ETCD_MEMBERSHIP_H_
#define GRADKV_SERVER_CLUSTER_ETCD_ETCD_MEMBERSHIP_H_

#include <memory>

#include "absl/time/time.h"
#include "server/cluster/etcd/config.h"
#include "server/cluster/membership.h"
#include "server/io/event_loop.h"

namespace gradkv {

// Membership as etcd holds it. A daemon is on the list while it renews a lease of `liveness`,
// rounded up to whole seconds and to at least 2. Trouble with etcd stays hidden from the listener
// until about two thirds of that time have gone by with no renewal.
std::unique_ptr<Membership> NewEtcdMembership(EventLoop& loop, EtcdConfig config,
                                              absl::Duration liveness);

}  // namespace gradkv

#endif  // GRADKV_SERVER_CLUSTER_ETCD_ETCD_MEMBERSHIP_H_
