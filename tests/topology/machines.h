#ifndef GRADKV_TESTS_TOPOLOGY_MACHINES_H_
#define GRADKV_TESTS_TOPOLOGY_MACHINES_H_

// Machines for tests and benchmarks.

#include <random>

#include "topology/hardware.h"
#include "topology/model.h"

namespace gradkv {

inline constexpr Overrides kNvLinkAlone = {.nvlink_gbs = 1, .pcie_gbs = 0};

// Two meshes of four GPUs, joined corner to corner. V100s have some links doubled.
Hardware Dgx1P100();
Hardware Dgx1V100();

Hardware BehindASwitch(int size);

// Each pair has 1 to 3 NVLinks with a chance of `percent`. The PCIe tree has two CPUs, with a
// switch for every two GPUs.
Hardware RandomMesh(int size, unsigned percent, std::mt19937& random);

}  // namespace gradkv

#endif  // GRADKV_TESTS_TOPOLOGY_MACHINES_H_
