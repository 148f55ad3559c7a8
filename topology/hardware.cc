#include "topology/hardware.h"

#include <array>
#include <cstdint>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"

namespace gradkv {

Hardware Hardware::WithGpus(size_t size) {
  Hardware hardware{.gpus = std::vector<Gpu>(size),
                    .bridges = {Bridge()},
                    .nvlinks = Grid<double>(size, std::vector<double>(size))};
  for (int number = 0; Gpu& gpu : hardware.gpus) gpu.number = number++;
  return hardware;
}

std::optional<std::string> NormalBusId(std::string_view text) {
  const std::vector<std::string_view> words = absl::StrSplit(text, absl::ByAnyChar(":."));
  std::array<uint32_t, 4> parts{};
  if (words.size() != parts.size()) return std::nullopt;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!absl::SimpleHexAtoi(words[i], &parts[i])) return std::nullopt;
  }
  return absl::StrFormat("%04x:%02x:%02x.%x", parts[0], parts[1], parts[2], parts[3]);
}

// The first two generations spend ten bits on a byte.
double PcieGbs(double transfers, double lanes) {
  return transfers * lanes / (transfers < 8 ? 10 : 8);
}

}  // namespace gradkv
