#ifndef GRADKV_TESTS_TOPOLOGY_PATH_H_
#define GRADKV_TESTS_TOPOLOGY_PATH_H_

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "topology/machine.h"

namespace gradkv {

// The resources of a route, with their GB/s: "GPU 0 - CPU 0: 16, GPU 1 - CPU 0: 16".
inline std::string Path(const Machine& machine, int a, int b) {
  return absl::StrJoin(machine.routes[a][b].resources, ", ", [&](std::string* out, int resource) {
    absl::StrAppend(out, machine.resources[resource].Name(), ": ", machine.resources[resource].gbs);
  });
}

}  // namespace gradkv

#endif  // GRADKV_TESTS_TOPOLOGY_PATH_H_
