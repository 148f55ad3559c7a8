#include "topology/pcie_tree.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <numeric>

namespace gradkv {

std::vector<int> GroupsWithin(const Grid<Distance>& distances, Distance limit) {
  std::vector<int> groups(distances.size());
  std::iota(groups.begin(), groups.end(), 0);
  for (size_t a = 0; a < groups.size(); ++a) {
    for (size_t b = 0; b < a; ++b) {
      if (distances[a][b] > limit || groups[a] == groups[b]) continue;
      const auto [first, second] = std::minmax({groups[a], groups[b]});
      std::ranges::replace(groups, second, first);
    }
  }
  return groups;
}

void InferPcieTree(const Grid<Distance>& distances, Hardware& hardware) {
  const size_t size = hardware.gpus.size();
  hardware.bridges.clear();
  for (const Distance level : {Distance::kCpu, Distance::kSwitches, Distance::kOneSwitch}) {
    std::vector<int> groups = GroupsWithin(distances, level);
    groups.resize(size);
    const std::vector<Hardware::Gpu> before = hardware.gpus;
    std::map<int, int> bridge_of_group;
    for (size_t gpu = 0; gpu < size; ++gpu) {
      const int above = level == Distance::kCpu ? -1 : before[gpu].bridge;
      const auto members = std::ranges::count(groups, groups[gpu]);
      // A switch over one GPU, or over the same GPUs as the switch above it, limits nothing more.
      if (above >= 0 && (members == 1 ||
                         (hardware.bridges[above].parent >= 0 &&
                          members == std::ranges::count(before, above, &Hardware::Gpu::bridge)))) {
        continue;
      }
      const auto [entry, is_new] =
          bridge_of_group.try_emplace(groups[gpu], hardware.bridges.size());
      if (is_new) hardware.bridges.push_back({.parent = above});
      hardware.gpus[gpu].bridge = entry->second;
    }
  }
}

}  // namespace gradkv
