#ifndef GRADKV_CLI_DOCTOR_GATHER_H_
#define GRADKV_CLI_DOCTOR_GATHER_H_

#include <optional>
#include <span>

#include "absl/time/time.h"
#include "cli/daemon_calls.h"
#include "cli/doctor/facts.h"
#include "proto/address.h"

namespace gradkv::cli {

// With no `probe_time`, bandwidth is measured only if no job is running.
ClusterFacts GatherCluster(Endpoint endpoint, const std::optional<Address>& coordinator,
                           std::span<const Address> etcd, std::optional<absl::Duration> probe_time);

MachineFacts GatherMachine();

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_DOCTOR_GATHER_H_
