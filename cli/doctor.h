#ifndef GRADKV_CLI_DOCTOR_H_
#define GRADKV_CLI_DOCTOR_H_

#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cli/daemon_calls.h"
#include "proto/address.h"
#include "server/cluster/etcd/config.h"

namespace gradkv::cli {

// The flags of the same names.
struct DoctorOptions {
  Endpoint endpoint;
  std::optional<absl::Duration> probe_time;
  std::optional<Address> coordinator;
  std::vector<EtcdUrl> etcd;
  bool wants_nccl = false;
  bool json = false;
};

absl::StatusOr<absl::Duration> ParseProbeTime(std::string_view text);

// Prints the findings, and returns the exit code.
int Doctor(const DoctorOptions& options);

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_DOCTOR_H_
