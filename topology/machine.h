#ifndef GRADKV_TOPOLOGY_MACHINE_H_
#define GRADKV_TOPOLOGY_MACHINE_H_

#include <span>
#include <string>
#include <vector>

namespace gradkv {

template <typename T>
using Grid = std::vector<std::vector<T>>;

// A full-duplex link, which all the routes over it share.
struct Resource {
  enum class Kind { kNvLink, kSwitchPort, kPcie, kSocketLink };

  std::string Name() const { return from + " - " + to; }

  Kind kind;
  std::string from;  // Its ends, such as "GPU 3" and "PCIe switch 1".
  std::string to;
  double gbs;  // In each direction. Above 0.

  bool operator==(const Resource&) const = default;
};

// The one way that a copy between two GPUs takes, in either direction.
struct Route {
  enum class Kind { kNone, kNvLink, kPcie, kHostMemory };

  bool exists() const { return kind != Kind::kNone; }

  Kind kind = Kind::kNone;
  std::vector<int> resources;  // One that is crossed twice is listed twice.

  bool operator==(const Route&) const = default;
};

// All that the planner knows of a host. Routes, trees and plans name a GPU by its place in `gpus`;
// only what people read and type uses its number.
struct Machine {
  struct Gpu {
    int number;
    std::string bus_id;  // Empty if the source has none.

    bool operator==(const Gpu&) const = default;
  };

  int size() const { return static_cast<int>(gpus.size()); }

  // The GPUs at these distinct places, with just the resources that join them.
  Machine Subset(std::span<const int> places) const;

  std::vector<Gpu> gpus;  // At least one.
  std::vector<Resource> resources;
  Grid<Route> routes;  // Symmetric, with none on the diagonal.

  // What the source left open. Each names the flag that changes it.
  std::vector<std::string> assumptions;

  bool operator==(const Machine&) const = default;
};

}  // namespace gradkv

#endif  // GRADKV_TOPOLOGY_MACHINE_H_
