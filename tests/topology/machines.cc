#include "tests/topology/machines.h"

namespace gradkv {
namespace {

Hardware OnTwoCpus(int size) {
  Hardware hardware = Hardware::WithGpus(size);
  hardware.bridges.resize(2);
  for (int gpu = 0; gpu < size; ++gpu) {
    if (gpu % 2 == 0) hardware.bridges.push_back({.parent = 2 * gpu / size});
    hardware.gpus[gpu].bridge = 2 + gpu / 2;
  }
  return hardware;
}

}  // namespace

Hardware Dgx1P100() {
  Hardware hardware = OnTwoCpus(8);
  for (int a = 0; a < 8; ++a) {
    for (int b = 0; b < 8; ++b) hardware.nvlinks[a][b] = a != b && (a ^ b) <= 4 ? 1 : 0;
  }
  return hardware;
}

Hardware Dgx1V100() {
  Hardware hardware = Dgx1P100();
  for (int from = 4; const int to : {0, 3, 2, 1, 5, 6, 7, 4}) {
    hardware.nvlinks[from][to] = hardware.nvlinks[to][from] = 2;
    from = to;
  }
  return hardware;
}

Hardware BehindASwitch(int size) {
  Hardware hardware = Hardware::WithGpus(size);
  for (Hardware::Gpu& gpu : hardware.gpus) gpu.switch_links = 18;
  return hardware;
}

Hardware RandomMesh(int size, unsigned percent, std::mt19937& random) {
  Hardware hardware = OnTwoCpus(size);
  for (int a = 0; a < size; ++a) {
    for (int b = 0; b < a; ++b) {
      if (random() % 100 >= percent) continue;
      hardware.nvlinks[a][b] = hardware.nvlinks[b][a] = static_cast<double>(1 + random() % 3);
    }
  }
  return hardware;
}

}  // namespace gradkv
