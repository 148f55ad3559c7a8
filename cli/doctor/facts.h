#ifndef GRADKV_CLI_DOCTOR_FACTS_H_
#define GRADKV_CLI_DOCTOR_FACTS_H_

// What `gradkv doctor` has seen, before any judgement.

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "device/cuda_gpu.h"
#include "gradkv/v1/gradkv.pb.h"

namespace gradkv::cli {

// An attempt from this process.
struct Contact {
  std::string address;
  absl::Status status;
};

// An attempt from one daemon to another.
struct Way {
  v1::DaemonInfo from;
  v1::DaemonInfo to;
  absl::StatusOr<v1::ProbeReply> probe = absl::UnknownError("not tried");
};

struct ClusterFacts {
  Contact daemon;
  std::optional<Contact> coordinator;  // Only tried if the daemon does not answer.
  std::vector<Contact> etcd;

  std::optional<v1::StatusReply> status;  // The daemon's, or else the coordinator's.
  std::vector<Way> ways;                  // Tried with no data.
  std::vector<Way> speeds;                // Tried at full speed.
  std::optional<std::string> running_job;
};

struct MachineFacts {
  absl::StatusOr<std::vector<CudaGpu>> gpus;
  std::optional<std::string> visible_devices;  // CUDA_VISIBLE_DEVICES.
  absl::Status links;                          // Of reading them through NVML.
  absl::StatusOr<std::string> nccl_version;
};

}  // namespace gradkv::cli

#endif  // GRADKV_CLI_DOCTOR_FACTS_H_
