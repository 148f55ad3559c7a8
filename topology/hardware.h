#ifndef GRADKV_TOPOLOGY_HARDWARE_H_
#define GRADKV_TOPOLOGY_HARDWARE_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "topology/machine.h"

namespace gradkv {

inline constexpr size_t kMaxGpus = 128;

// What a file or the driver says about a host, with nothing guessed. Speeds are GB/s in each
// direction, and 0 where the source does not say.
struct Hardware {
  struct Gpu {
    int number = 0;
    std::string bus_id;     // As from NormalBusId(), or empty.
    int architecture = 0;   // As in sm_80.
    double nvlink_gbs = 0;  // Of one link.
    double switch_links = 0;
    int bridge = 0;
    double pcie_gbs = 0;

    bool operator==(const Gpu&) const = default;
  };

  // A PCIe switch, or with no parent a CPU. Parents come first.
  struct Bridge {
    int parent = -1;
    double uplink_gbs = 0;

    bool operator==(const Bridge&) const = default;
  };

  // GPUs 0 to size − 1 on one CPU, with no NVLinks.
  static Hardware WithGpus(size_t size);

  std::vector<Gpu> gpus;  // In order of number.
  std::vector<Bridge> bridges;
  Grid<double> nvlinks;                  // Between two GPUs.
  bool nvlinks_may_be_switched = false;  // Whether those could also be counts through a switch.
  Grid<bool> peer_access;                // Empty if unknown.

  // What else the source leaves open. Neither matters once a flag overrides it.
  std::string nvlink_doubt;
  std::string pcie_doubt;

  bool operator==(const Hardware&) const = default;
};

// One spelling for the several in use: "00000000:3B:00.0" gives "0000:3b:00.0".
std::optional<std::string> NormalBusId(std::string_view text);

// From GT/s per lane. Rounded up, as links are sold: PCIe 3.0 x16 is 16.
double PcieGbs(double transfers, double lanes);

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_HARDWARE_H_
