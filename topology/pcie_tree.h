#ifndef GRADKV_TOPOLOGY_PCIE_TREE_H_
#define GRADKV_TOPOLOGY_PCIE_TREE_H_

#include <vector>

#include "topology/hardware.h"
#include "topology/machine.h"

namespace gradkv {

// The highest thing that the PCIe path between two devices crosses.
enum class Distance { kOneSwitch, kSwitches, kCpu, kSockets, kUnknown };

// Sets the bridges, and each GPU's place under them. `distances` has the GPUs and then any other
// devices, which can show how GPUs at an unknown distance are joined.
void InferPcieTree(const Grid<Distance>& distances, Hardware& hardware);

// Each device's group, named by its first member, when those within `limit` are joined.
std::vector<int> GroupsWithin(const Grid<Distance>& distances, Distance limit);

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_PCIE_TREE_H_
