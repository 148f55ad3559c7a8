#include "topology/model.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace gradkv {
namespace {

constexpr double kDefaultPcieGbs = 16;
constexpr double kMostLinksOfAGpu = 18;

double UsualNvLinkGbs(int architecture) {
  if (architecture >= 100) return 50;
  if (architecture == 86) return 14;
  return architecture / 10 == 6 ? 20 : 25;
}

// Whether the counts between `gpu` and its NVLink peers are what a switch would show, which is the
// lesser of two GPUs' links for every pair, and are too many to be direct. Returns those GPUs.
std::vector<int> SwitchedWith(const Grid<double>& nvlinks, int gpu) {
  std::vector<int> island;
  std::vector<double> ports;
  for (int other = 0; std::cmp_less(other, nvlinks.size()); ++other) {
    if (other == gpu || nvlinks[gpu][other] > 0) island.push_back(other);
    ports.push_back(std::ranges::max(nvlinks[other]));
  }
  bool too_many = false;
  for (const int a : island) {
    double total = 0;
    for (int b = 0; std::cmp_less(b, nvlinks.size()); ++b) {
      const bool peer = a != b && std::ranges::binary_search(island, b);
      if (nvlinks[a][b] != (peer ? std::min(ports[a], ports[b]) : 0)) return {};
      total += nvlinks[a][b];
    }
    too_many |= total > kMostLinksOfAGpu;
  }
  return too_many ? island : std::vector<int>();
}

class Builder {
 public:
  Builder(Hardware hardware, const Overrides& overrides)
      : hardware_(std::move(hardware)),
        overrides_(overrides),
        size_(static_cast<int>(hardware_.gpus.size())),
        switch_of_(size_) {}

  Machine Build() && {
    SettleWiring();
    SettleNvLinkSpeeds();
    SettlePcieSpeeds();
    for (const Hardware::Gpu& gpu : hardware_.gpus)
      machine_.gpus.push_back({gpu.number, gpu.bus_id});
    machine_.routes.assign(size_, std::vector<Route>(size_));
    for (int a = 0; a < size_; ++a) {
      for (int b = a + 1; b < size_; ++b)
        machine_.routes[a][b] = machine_.routes[b][a] = Join(a, b);
    }
    StateGuesses();
    return std::move(machine_);
  }

 private:
  void Assume(const auto&... words) { machine_.assumptions.push_back(absl::StrCat(words...)); }

  void SettleWiring() {
    if (overrides_.switch_links) {
      for (Hardware::Gpu& gpu : hardware_.gpus) gpu.switch_links = *overrides_.switch_links;
      if (*overrides_.switch_links > 0) hardware_.nvlinks = Hardware::WithGpus(size_).nvlinks;
    } else if (hardware_.nvlinks_may_be_switched) {
      GuessSwitches();
    } else if (!hardware_.nvlink_doubt.empty()) {
      Assume(hardware_.nvlink_doubt, " (--switch-links N gives each GPU N links to a switch)");
    }
  }

  void GuessSwitches() {
    int switches = 0;
    bool direct = false;
    for (int gpu = 0; gpu < size_; ++gpu) {
      const std::vector<int> island = SwitchedWith(hardware_.nvlinks, gpu);
      for (const int member : island) {
        switch_of_[member] = switches;
        hardware_.gpus[member].switch_links = std::ranges::max(hardware_.nvlinks[member]);
        std::ranges::fill(hardware_.nvlinks[member], 0);
      }
      switches += island.empty() ? 0 : 1;
      direct |= std::ranges::max(hardware_.nvlinks[gpu]) > 0;
    }
    if (switches > 0) {
      Assume("NV# counts links to a switch, since a GPU has at most ", kMostLinksOfAGpu,
             " (--switch-links 0 makes them direct)");
    }
    if (direct) Assume("NV# counts direct links (--switch-links N makes them N to a switch)");
  }

  void SettleNvLinkSpeeds() {
    for (size_t i = 0; Hardware::Gpu& gpu : hardware_.gpus) {
      const bool linked = gpu.switch_links + std::ranges::max(hardware_.nvlinks[i++]) > 0;
      gpu.nvlink_gbs = overrides_.nvlink_gbs.value_or(gpu.nvlink_gbs);
      if (gpu.nvlink_gbs > 0 || !linked) continue;
      gpu.nvlink_gbs = UsualNvLinkGbs(gpu.architecture);
      guessed_nvlink_gbs_.insert(gpu.nvlink_gbs);
    }
  }

  void SettlePcieSpeeds() {
    const auto settle = [&](double& gbs, double guess) {
      if (gbs == 0 && !overrides_.pcie_gbs) guessed_pcie_gbs_.insert(gbs = guess);
      gbs = overrides_.pcie_gbs.value_or(gbs);
    };
    double slowest = kMostAmount;
    for (Hardware::Gpu& gpu : hardware_.gpus) {
      settle(gpu.pcie_gbs, kDefaultPcieGbs);
      slowest = std::min(slowest, gpu.pcie_gbs);
    }
    const double fastest = std::ranges::max(hardware_.gpus, {}, &Hardware::Gpu::pcie_gbs).pcie_gbs;
    for (Hardware::Bridge& bridge : hardware_.bridges) {
      if (bridge.parent >= 0) settle(bridge.uplink_gbs, fastest);
      const int number = bridge.parent < 0 ? cpus_++ : pcie_switches_++;
      bridge_names_.push_back(absl::StrCat(bridge.parent < 0 ? "CPU " : "PCIe switch ", number));
    }
    socket_gbs_ = overrides_.socket_gbs.value_or(slowest);
  }

  void StateGuesses() {
    using enum Resource::Kind;
    const auto has = [&](Resource::Kind kind) {
      return std::ranges::count(machine_.resources, kind, &Resource::kind) > 0;
    };
    if ((has(kNvLink) || has(kSwitchPort)) && !guessed_nvlink_gbs_.empty()) {
      Assume("an NVLink carries ", absl::StrJoin(guessed_nvlink_gbs_, " or "),
             " GB/s each way (--nvlink-gbs)");
    }
    if (has(kPcie) && !hardware_.pcie_doubt.empty()) {
      Assume(hardware_.pcie_doubt, " (--pcie-gbs 0 leaves PCIe out)");
    }
    if (has(kPcie) && !guessed_pcie_gbs_.empty()) {
      Assume("a PCIe link of unknown speed carries ", absl::StrJoin(guessed_pcie_gbs_, " or "),
             " GB/s each way (--pcie-gbs)");
    }
    if (has(kPcie) && hardware_.peer_access.empty() && !overrides_.peer_access) {
      Assume("GPUs have peer access over PCIe under one CPU, and not between two (--peer-access)");
    }
    if (has(kSocketLink) && !overrides_.socket_gbs) {
      Assume("a link between CPUs carries ", socket_gbs_, " GB/s each way (--socket-gbs)");
    }
  }

  Route Join(int a, int b) {
    const Hardware::Gpu& first = hardware_.gpus[a];
    const Hardware::Gpu& second = hardware_.gpus[b];
    Route route{Route::Kind::kNvLink};
    const bool peers = hardware_.peer_access.empty() || hardware_.peer_access[a][b];
    if (peers && hardware_.nvlinks[a][b] > 0) {
      const double gbs = hardware_.nvlinks[a][b] * std::min(first.nvlink_gbs, second.nvlink_gbs);
      Cross({Resource::Kind::kNvLink, Name(first), Name(second), gbs}, route);
    } else if (peers && first.switch_links > 0 && second.switch_links > 0 &&
               switch_of_[a] == switch_of_[b]) {
      for (const Hardware::Gpu* gpu : {&first, &second}) {
        Cross({Resource::Kind::kSwitchPort, Name(*gpu), absl::StrCat("NVSwitch ", switch_of_[a]),
               gpu->switch_links * gpu->nvlink_gbs},
              route);
      }
    } else {
      return overrides_.pcie_gbs == 0 ? Route() : OverPcie(first, second, peers);
    }
    return route;
  }

  Route OverPcie(const Hardware::Gpu& first, const Hardware::Gpu& second, bool peers) {
    const std::vector<int> up = BridgesOver(first);
    const std::vector<int> down = BridgesOver(second);
    const bool one_cpu = up.back() == down.back();
    if (overrides_.peer_access || hardware_.peer_access.empty()) {
      const PeerAccess access = overrides_.peer_access.value_or(PeerAccess::kUnderOneCpu);
      peers = access == PeerAccess::kAll || (access == PeerAccess::kUnderOneCpu && one_cpu);
    }
    Route route{peers ? Route::Kind::kPcie : Route::Kind::kHostMemory};
    // Peers turn round at the first switch that they share. Others go all the way up.
    const auto climb = [&](const Hardware::Gpu& gpu, const auto& own, const auto& other) {
      Cross({Resource::Kind::kPcie, Name(gpu), bridge_names_[own[0]], gpu.pcie_gbs}, route);
      for (size_t i = 0; i + 1 < own.size(); ++i) {
        if (peers && std::ranges::count(other, own[i]) > 0) break;
        Cross({Resource::Kind::kPcie, bridge_names_[own[i]], bridge_names_[own[i + 1]],
               hardware_.bridges[own[i]].uplink_gbs},
              route);
      }
    };
    climb(first, up, down);
    climb(second, down, up);
    if (!one_cpu) CrossSockets(up.back(), down.back(), route);
    return route;
  }

  // Two CPUs have one link. With more, each has a link to the rest.
  void CrossSockets(int from, int to, Route& route) {
    if (cpus_ == 2)
      return Cross({Resource::Kind::kSocketLink, "CPU 0", "CPU 1", socket_gbs_}, route);
    for (const int cpu : {from, to}) {
      Cross({Resource::Kind::kSocketLink, bridge_names_[cpu], "interconnect", socket_gbs_}, route);
    }
  }

  // Up to its CPU.
  std::vector<int> BridgesOver(const Hardware::Gpu& gpu) const {
    std::vector<int> bridges;
    for (int at = gpu.bridge; at >= 0; at = hardware_.bridges[at].parent) bridges.push_back(at);
    return bridges;
  }

  void Cross(Resource resource, Route& route) {
    const auto [entry, is_new] = resource_ids_.try_emplace(resource.Name(), resource_ids_.size());
    if (is_new) machine_.resources.push_back(std::move(resource));
    route.resources.push_back(entry->second);
  }

  static std::string Name(const Hardware::Gpu& gpu) { return absl::StrCat("GPU ", gpu.number); }

  Hardware hardware_;
  const Overrides& overrides_;
  const int size_;
  std::vector<int> switch_of_;
  std::vector<std::string> bridge_names_;
  int cpus_ = 0;
  int pcie_switches_ = 0;
  double socket_gbs_ = 0;
  std::set<double> guessed_nvlink_gbs_;
  std::set<double> guessed_pcie_gbs_;
  std::map<std::string, int> resource_ids_;
  Machine machine_;
};

}  // namespace

Machine BuildMachine(Hardware hardware, const Overrides& overrides) {
  return Builder(std::move(hardware), overrides).Build();
}

}  // namespace gradkv
