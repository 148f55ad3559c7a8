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
  const auto invalid = [](const auto&... words) {
    return absl::InvalidArgumentError(absl::StrCat(words...));
  };
  if (const auto address = Address::Parse("unix:" + socket); !address.ok()) {
    return WithContext("--socket", address.status());
  }
  for (const auto& [flag, address] :
       {std::pair("--listen", &listen), std::pair("--advertise", &advertise),
        std::pair("--coordinator", &coordinator)}) {
    if (*address && (*address)->is_unix()) return invalid(flag, " must be HOST:PORT");
  }
  if (coordinator && coordinator->port == 0) return invalid("--coordinator needs a port above 0");
  GRADKV_RETURN_IF_ERROR(etcd.Validate());
  if (coordinator && !etcd.urls.empty()) return invalid("give --coordinator or --etcd, not both");
  const bool tcp = listen || coordinator || !etcd.urls.empty();
  if (advertise && !tcp) return invalid("--advertise needs --listen, --coordinator or --etcd");
  if (!token.empty() && insecure) return invalid("give --token-file or --insecure, not both");
  if (tcp && token.empty() && !insecure) {
    return invalid("TCP needs --token-file, or --insecure to let in anyone who can reach the port");
  }
  if (!(nic_bits_per_second == 0 || (nic_bits_per_second >= 1e3 && nic_bits_per_second <= 1e15))) {
    return invalid("--nic-speed must be from 1kbit to 1000tbit");
  }
  if (!devices.empty() && !topology) return invalid("--devices needs --topology");
  if (!devices.empty() && std::ssize(devices) != topology->size()) {
    return invalid("--devices lists ", devices.size(), " GPUs, but the topology has ",
                   topology->size());
  }
  if (memory_limit == 0) return invalid("--memory-limit must be above 0");
  if (threads < 1 || threads > kMostThreads) {
    return invalid("--threads must be from 1 to ", kMostThreads);
  }
  if (chunk_size == 0 || chunk_size % 8 != 0 || chunk_size > kMaxChunkBytes) {
    return invalid("--chunk-size must be a multiple of 8, from 8 to ", kMaxChunkBytes >> 20, "MiB");
  }
  if (liveness_timeout < absl::Milliseconds(100) || liveness_timeout > absl::Hours(24)) {
    return invalid("--liveness-timeout must be from 0.1 to 86400 seconds");
  }
  if (progress_timeout <= absl::ZeroDuration())
    return invalid("--progress-timeout must be above 0");
  return absl::OkStatus();
}

}  // namespace gradkv
