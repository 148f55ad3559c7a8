#include "topology/live/match.h"

#include <iterator>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "topology/hardware.h"

namespace gradkv {

absl::StatusOr<std::vector<int>> MatchCudaGpus(const Machine& machine,
                                               std::span<const CudaGpu> gpus) {
  std::map<std::string, int> by_bus_id;
  for (int number = 0; const CudaGpu& gpu : gpus) {
    by_bus_id[NormalBusId(gpu.bus_id).value_or("")] = number++;
  }
  std::vector<int> numbers;
  for (const auto& [number, bus_id] : machine.gpus) {
    auto match = by_bus_id.find(bus_id);
    if (bus_id.empty()) match = std::ranges::next(by_bus_id.begin(), number, by_bus_id.end());
    if (match == by_bus_id.end()) {
      return absl::NotFoundError(
          absl::StrCat("the topology's GPU ", number, bus_id.empty() ? "" : " at ", bus_id,
                       " is not among the ", gpus.size(), " that CUDA finds"));
    }
    numbers.push_back(match->second);
  }
  return numbers;
}

}  // namespace gradkv
