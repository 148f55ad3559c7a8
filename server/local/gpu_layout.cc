#include "server/local/gpu_layout.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "device/cuda_device.h"
#include "tensor/status_macros.h"
#include "topology/live/discover.h"
#include "topology/live/match.h"
#include "topology/model.h"

namespace gradkv {
namespace {

bool HasRepeats(const std::vector<int>& numbers) {
  return std::set(numbers.begin(), numbers.end()).size() < numbers.size();
}

// Containers often have CUDA but no NVML.
Machine ThisMachine(const std::vector<CudaGpu>& gpus, const LocalOptions::Log& warn) {
  if (gpus.size() == 1) return BuildMachine(Hardware::WithGpus(1));
  absl::StatusOr<Hardware> hardware = DiscoverThisMachine();
  if (hardware.ok()) return BuildMachine(*std::move(hardware));
  warn(absl::StrCat("trees are planned as if there were no NVLinks, unless --topology is given: ",
                    hardware.status().message()));
  return BuildMachine(SeenByCuda(gpus));
}

}  // namespace

absl::StatusOr<GpuLayout> GpuLayout::Find(const LocalOptions& options) {
  GRADKV_ASSIGN_OR_RETURN(std::vector<CudaGpu> gpus, ListCudaGpus());
  std::vector<int> cards = options.devices;
  if (!options.topology) {
    cards.resize(gpus.size());
    std::iota(cards.begin(), cards.end(), 0);
  } else if (cards.empty()) {
    GRADKV_ASSIGN_OR_RETURN(cards, MatchCudaGpus(*options.topology, gpus));
  } else if (const int last = std::ranges::max(cards); last >= std::ssize(gpus)) {
    return absl::NotFoundError(absl::StrCat("there is no GPU ", last, " among the ", gpus.size(),
                                            " that CUDA finds, which count from 0"));
  }
  Machine machine = options.topology ? *options.topology : ThisMachine(gpus, options.warn);
  return GpuLayout{std::move(machine), std::move(cards), std::move(gpus)};
}

absl::StatusOr<int> GpuLayout::NumberOf(std::string_view uuid) const {
  for (const int card : cards) {
    if (cuda_gpus[card].uuid == uuid) return card;
  }
  return absl::NotFoundError(
      absl::StrCat("the GPU with UUID ", absl::BytesToHexString(uuid),
                   " is outside its CUDA_VISIBLE_DEVICES, --topology or --devices"));
}

bool GpuLayout::shares_cards() const { return HasRepeats(cards); }

// Under a CUDA_VISIBLE_DEVICES of one GPU, all workers give the same local rank.
std::vector<int> GpuLayout::Homes(const std::vector<int>& local_ranks) const {
  std::vector<int> homes = local_ranks;
  if (HasRepeats(homes)) std::iota(homes.begin(), homes.end(), 0);
  for (int& home : homes) home %= machine.size();
  return homes;
}

int GpuLayout::PlaceOn(int card, int home) const {
  if (cards[home] == card) return home;
  const auto first = std::ranges::find(cards, card);
  CHECK(first != cards.end());
  return static_cast<int>(first - cards.begin());
}

}  // namespace gradkv
