#ifndef GRADKV_SERVER_CONFIG_H_
#define GRADKV_SERVER_CONFIG_H_

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "proto/address.h"
#include "proto/credentials.h"
#include "server/cluster/etcd/config.h"
#include "server/local/local_options.h"
#include "topology/machine.h"

namespace gradkv {

// Four fifths of the memory that the machine, or this process's control group, has.
size_t DefaultMemoryLimit();

// One per CPU that this process may use, up to 8.
int DefaultThreads();
inline constexpr int kMostThreads = 256;

// A daemon's settings. Each is the flag of the same name, and errors name the flags.
struct Config {
  absl::Status Validate() const;

  // Whether a caller on TCP proves itself with a certificate.
  bool mutual_tls() const { return token.empty() && !insecure && !tls.ca.empty(); }

  std::string socket = DefaultSocketPath();

  // With a coordinator and no `listen`, the daemon takes the coordinator's address if that is this
  // host's and free, and otherwise any port. With etcd it takes any port.
  std::optional<Address> listen;
  std::optional<Address> advertise;  // By default, worked out from the other addresses.
  std::optional<Address> coordinator;

  // TCP needs one of these two, or else `tls` with an authority for callers' certificates.
  std::string token;
  bool insecure = false;

  bool never_help = false;         // Take part only in jobs that have workers here.
  double nic_bits_per_second = 0;  // 0: as fast as the fastest daemon that states its speed.
  std::optional<Machine> topology;

  std::string data_dir;  // The only place where checkpoints may be. Empty: nowhere.

  size_t memory_limit = DefaultMemoryLimit();
  int threads = DefaultThreads();
  size_t chunk_size = size_t{256} << 10;  // The daemon that starts a job sets it for that job.

  absl::Duration liveness_timeout = absl::Seconds(10);
  absl::Duration progress_timeout = absl::Minutes(10);

  std::vector<int> devices;
  LocalReduce local_reduce = LocalReduce::kTree;

  EtcdConfig etcd;  // In place of `coordinator`.

  std::string read_token;  // Lets a caller on TCP read, and change nothing.
  Tls tls;                 // For all of its TCP but etcd's and the metrics'.

  std::optional<size_t> max_tensor_size;  // By default, the memory limit.
  int max_keys = 1'000'000;               // In one job.
  int max_jobs = 1024;
  int max_connections = 16384;

  std::optional<Address> metrics;  // Where Prometheus fetches them.
  std::string trace_dir;           // Empty: no trace.
};

}  // namespace gradkv

#endif  // GRADKV_SERVER_CONFIG_H_
