#include "topology/live/match.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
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

GpuPlaces::GpuPlaces(std::span<const int> matched, std::string_view mask)
    : size_(static_cast<int>(matched.size())) {
  std::vector<int> visible;
  for (const std::string_view entry : absl::StrSplit(mask, ',', absl::SkipWhitespace())) {
    int number = 0;
    if (!absl::SimpleAtoi(entry, &number) || number < 0) return;
    visible.push_back(number);
  }
  if (std::cmp_greater_equal(std::ranges::max(matched), visible.size())) return;
  for (const int gpu : matched) numbers_.push_back(visible[gpu]);
}

absl::StatusOr<int> GpuPlaces::Find(int number) const {
  if (number < 0) {
    return absl::InvalidArgumentError(absl::StrCat("local rank ", number, " is negative"));
  }
  if (numbers_.empty()) return number % size_;
  const auto found = std::ranges::find(numbers_, number);
  if (found != numbers_.end()) return static_cast<int>(found - numbers_.begin());
  return absl::InvalidArgumentError(
      absl::StrCat("a worker's local rank names GPU ", number,
                   ", but under its CUDA_VISIBLE_DEVICES the daemon has only GPUs ",
                   absl::StrJoin(numbers_, ",")));
}

}  // namespace gradkv
