#include "cli/doctor/gather.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <thread>
#include <utility>
#include <vector>

#include "cli/doctor/itinerary.h"
#include "cli/knock.h"
#include "device/cuda_device.h"
#include "device/nccl_library.h"
#include "server/local/local_options.h"
#include "tensor/status_macros.h"
#include "topology/live/discover.h"

namespace gradkv::cli {
namespace {

constexpr absl::Duration kDefaultProbeTime = absl::Seconds(1);
constexpr size_t kMostProbesAtOnce = 32;

void Try(Way& way, Endpoint endpoint, absl::Duration time) {
  v1::ProbeRequest request;
  request.set_source(way.from.id());
  request.set_target(way.to.id());
  request.set_seconds(absl::ToDoubleSeconds(time));
  endpoint.timeout += time;
  way.probe = Probe(endpoint, request);
}

// A firewall makes each of them take its whole time limit.
void TrySideBySide(std::vector<Way>& ways, const Endpoint& endpoint) {
  std::atomic<size_t> next = 0;
  std::vector<std::jthread> threads(std::min(ways.size(), kMostProbesAtOnce));
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (size_t i = next++; i < ways.size(); i = next++) {
        Try(ways[i], endpoint, absl::ZeroDuration());
      }
    });
  }
}

absl::StatusOr<std::string> NcclVersion() {
  GRADKV_ASSIGN_OR_RETURN(const auto library, NcclLibrary::Open(LocalOptions().nccl_library));
  return library->version();
}

}  // namespace

ClusterFacts GatherCluster(Endpoint endpoint, const std::optional<Address>& coordinator,
                           std::span<const Address> etcd,
                           std::optional<absl::Duration> probe_time) {
  v1::StatusRequest request;
  request.set_cluster(true);
  absl::StatusOr<v1::StatusReply> status = GetStatus(endpoint, request);
  ClusterFacts facts{.daemon = {endpoint.address, status.status()}};
  if (!status.ok() && coordinator) {
    endpoint.address = coordinator->ToString();
    status = GetStatus(endpoint, request);
    facts.coordinator = {endpoint.address, status.status()};
  }
  for (const Address& member : etcd) {
    facts.etcd.push_back({member.ToString(), Knock(member, endpoint.timeout)});
  }
  if (!status.ok()) return facts;

  facts.status = *std::move(status);
  facts.running_job = RunningJob(*facts.status);
  facts.ways = WaysToTry(*facts.status);
  TrySideBySide(facts.ways, endpoint);
  const absl::Duration time =
      probe_time.value_or(facts.running_job ? absl::ZeroDuration() : kDefaultProbeTime);
  if (time > absl::ZeroDuration()) facts.speeds = WaysToTime(*facts.status, facts.ways);
  for (Way& way : facts.speeds) Try(way, endpoint, time);  // In turn, since they may share links.
  return facts;
}

MachineFacts GatherMachine() {
  MachineFacts facts{.gpus = ListCudaGpus(), .nccl_version = NcclVersion()};
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) facts.visible_devices = visible;
  if (facts.gpus.ok()) facts.links = DiscoverThisMachine().status();
  return facts;
}

}  // namespace gradkv::cli
