#include "server/part_settings.h"

#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tensor/status_macros.h"

namespace gradkv {
namespace {

size_t SpareDescriptors() {
  constexpr rlim_t kForFiles = 64;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::max(limit.rlim_cur, 2 * kForFiles) - kForFiles;
}

}  // namespace

LocalOptions ToLocalOptions(const Config& config) {
  return {.topology = config.topology,
          .devices = config.devices,
          .local_reduce = config.local_reduce,
          .nccl_timeout = config.progress_timeout,
          .note = [](const std::string& line) { spdlog::info("{}", line); },
          .warn = [](const std::string& line) { spdlog::warn("{}", line); }};
}

absl::StatusOr<TcpChoice> ChooseTcpFor(const Config& config) {
  if (config.etcd.urls.empty()) return ChooseTcp(config.listen, config.coordinator);
  // As towards a coordinator, but etcd's port is not ours to take even while it is free.
  GRADKV_ASSIGN_OR_RETURN(TcpChoice tcp, ChooseTcp(config.listen, config.etcd.urls[0].address));
  return TcpChoice{{tcp.candidates.back()}, std::move(tcp.reachable_host)};
}

v1::Limits LimitsOf(const Config& config) {
  constexpr size_t kDescriptorsPerClient = 4;
  v1::Limits limits;
  limits.set_tensor_bytes(std::min(config.max_tensor_size.value_or(SIZE_MAX), config.memory_limit));
  limits.set_keys(config.max_keys);
  limits.set_jobs(config.max_jobs);
  limits.set_connections(
      std::min<size_t>(config.max_connections, SpareDescriptors() / kDescriptorsPerClient));
  return limits;
}

Listener::Options ToListenerOptions(const Config& config) {
  constexpr size_t kPeerConnections = 16384;
  const size_t wanted = 2 * static_cast<size_t>(config.max_connections) + kPeerConnections;
  return {.tls = config.tls,
          .guard = {config.token, config.read_token, config.mutual_tls()},
          .liveness_timeout = config.liveness_timeout,
          .memory_limit = config.memory_limit,
          .most_tcp_connections = static_cast<int>(std::min(wanted, SpareDescriptors()))};
}

std::string DescribeSecurity(const Config& config) {
  const std::string readers = config.read_token.empty() ? "" : ", and a read-only token";
  if (config.mutual_tls()) return "mutual TLS" + readers;
  return absl::StrCat(config.insecure ? "open to anyone" : "a token",
                      config.tls.enabled() ? ", over TLS" : ", not encrypted", readers);
}

}  // namespace gradkv
