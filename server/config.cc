#include "server/config.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/protocol/view.h"
#include "server/protocol/wording.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

absl::Status Invalid(const auto&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

absl::Status ValidateCredentials(const Config& config, bool tcp) {
  const bool has_token = !config.token.empty();
  GRADKV_RETURN_IF_ERROR(config.tls.Validate());
  if (config.tls.enabled() && config.tls.cert.empty()) {
    return Invalid("a daemon with TLS needs --tls-cert and --tls-key");
  }
  if (has_token && config.insecure) return Invalid("give --token-file or --insecure, not both");
  const bool guarded = has_token || config.mutual_tls();
  if (tcp && !guarded && !config.insecure) {
    return Invalid(
        "TCP needs --token-file, or mutual TLS (--tls-cert, --tls-key and --tls-ca), or --insecure "
        "to let in anyone who can reach the port");
  }
  if (!config.read_token.empty()) {
    if (!guarded) return Invalid("--read-token-file needs --token-file or mutual TLS");
    if (config.read_token == config.token) {
      return Invalid("--read-token-file must hold another token than --token-file");
    }
  } else if (config.metrics && !has_token && !config.insecure) {
    return Invalid("--metrics needs ", guarded ? "--read-token-file" : "--token-file",
                   " for its password", guarded ? "" : ", or --insecure");
  }
  return absl::OkStatus();
}

}  // namespace

size_t DefaultMemoryLimit() {
  auto bytes = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  // As a container sees its own limit, with control groups v2 and v1.
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (size_t limit = 0; std::ifstream(path) >> limit) bytes = std::min(bytes, limit);
  }
  return bytes / 5 * 4;
}

int DefaultThreads() {
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? std::min(CPU_COUNT(&cpus), 8) : 8;
}

absl::Status Config::Validate() const {
  if (const auto address = Address::Parse("unix:" + socket); !address.ok()) {
    return WithContext("--socket", address.status());
  }
  for (const auto& [flag, address] :
       {std::pair("--listen", &listen), std::pair("--advertise", &advertise),
        std::pair("--coordinator", &coordinator), std::pair("--metrics", &metrics)}) {
    if (*address && (*address)->is_unix()) return Invalid(flag, " must be HOST:PORT");
  }
  if (coordinator && coordinator->port == 0) return Invalid("--coordinator needs a port above 0");
  GRADKV_RETURN_IF_ERROR(etcd.Validate());
  if (coordinator && !etcd.urls.empty()) return Invalid("give --coordinator or --etcd, not both");
  const bool tcp = listen || coordinator || !etcd.urls.empty();
  if (advertise && !tcp) return Invalid("--advertise needs --listen, --coordinator or --etcd");
  GRADKV_RETURN_IF_ERROR(ValidateCredentials(*this, tcp));
  if (!(nic_bits_per_second == 0 || (nic_bits_per_second >= 1e3 && nic_bits_per_second <= 1e15))) {
    return Invalid("--nic-speed must be from 1kbit to 1000tbit");
  }
  if (!devices.empty() && !topology) return Invalid("--devices needs --topology");
  if (!devices.empty() && std::ssize(devices) != topology->size()) {
    return Invalid("--devices lists ", devices.size(), " GPUs, but the topology has ",
                   topology->size());
  }
  if (memory_limit == 0) return Invalid("--memory-limit must be above 0");
  if (max_tensor_size == 0U) return Invalid("--max-tensor-size must be above 0");
  for (const auto& [flag, limit] :
       {std::pair("--max-keys", max_keys), std::pair("--max-jobs", max_jobs),
        std::pair("--max-connections", max_connections)}) {
    if (limit < 1) return Invalid(flag, " must be above 0");
  }
  if (threads < 1 || threads > kMostThreads) {
    return Invalid("--threads must be from 1 to ", kMostThreads);
  }
  if (chunk_size == 0 || chunk_size % 8 != 0 || chunk_size > kMaxChunkBytes) {
    return Invalid("--chunk-size must be a multiple of 8, from 8 to ", kMaxChunkBytes >> 20, "MiB");
  }
  if (liveness_timeout < absl::Milliseconds(100) || liveness_timeout > absl::Hours(24)) {
    return Invalid("--liveness-timeout must be from 0.1 to 86400 seconds");
  }
  if (progress_timeout <= absl::ZeroDuration())
    return Invalid("--progress-timeout must be above 0");
  return absl::OkStatus();
}

}  // namespace gradkv
