#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "tests/fuzz/fuzzers.h"
#include "tests/fuzz/mutate_text.h"
#include "topology/model.h"
#include "topology/plan/checker.h"
#include "topology/plan/planner.h"
#include "topology/read/read.h"
#include "topology/read/text.h"

namespace gradkv::fuzz {
namespace {

constexpr auto kTopologySamples =
    std::to_array({"examples/topologies/dgx1_v100.txt", "examples/topologies/four_gpus.txt",
                   "tests/fuzz/seeds/links.csv", "tests/fuzz/seeds/smi_direct.txt",
                   "tests/fuzz/seeds/smi_switched.txt", "tests/fuzz/seeds/smi_pasted.txt",
                   "tests/fuzz/seeds/nccl_direct.xml", "tests/fuzz/seeds/nccl_switched.xml"});

constexpr auto kTopologyWords = std::to_array<std::string_view>(
    {"X",      "NV1",      "NV18",     "NV10000",  "PIX",          "PXB",   "PHB",    "NODE",
     "SYS",    "GPU0",     "GPU128",   "NIC0",     "CPU Affinity", "host:", "0",      "0.01",
     "9999",   "10000",    "0x068000", "0x030200", "0000:01:00.0", "<pci>", "</pci>", "<cpu>",
     "<gpu/>", "<system>", "&#27;",    "<!--",     "gpu",          "pci",   "nvlink"});

constexpr int kMostPlannedGpus = 8;  // More take long to plan.

void CheckHardware(const Hardware& hardware) {
  const size_t size = hardware.gpus.size();
  Require(size >= 1 && size <= kMaxGpus && hardware.nvlinks.size() == size, "it has 1 to 128 GPUs");
  for (int place = 0; const Hardware::Bridge& bridge : hardware.bridges) {
    Require(bridge.parent < place++ && IsAmount(bridge.uplink_gbs), "its bridges form trees");
  }
  for (size_t a = 0; a < size; ++a) {
    const Hardware::Gpu& gpu = hardware.gpus[a];
    Require(a == 0 || hardware.gpus[a - 1].number < gpu.number, "its GPUs are in order");
    Require(static_cast<size_t>(gpu.bridge) < hardware.bridges.size(), "each GPU has a bridge");
    Require(IsAmount(gpu.pcie_gbs) && IsAmount(gpu.switch_links), "a GPU's links are in range");
    for (size_t b = 0; b < size; ++b) {
      const double links = hardware.nvlinks[a].at(b);
      Require(IsAmount(links) && links == hardware.nvlinks[b].at(a) && (a != b || links == 0),
              "NVLinks are symmetric and in range");
    }
  }
}

void CheckMachine(const Machine& machine, Trial& trial) {
  for (const Resource& resource : machine.resources) {
    Require(std::isfinite(resource.gbs) && resource.gbs > 0, "a link has a speed", resource.Name());
  }
  if (machine.size() > kMostPlannedGpus || !trial.OneIn(4)) return;
  RequireOk(CheckPlan(machine, MakePlan(machine)), "what was read has a valid plan");
  trial.Count("planned");
}

void TryTopology(std::string text, Trial& trial) {
  MutateText(text, kTopologyWords, trial);
  trial.Show(text);
  const absl::StatusOr<Hardware> hardware = ParseTopology(text);
  if (text.find('\r') == std::string::npos) {
    const std::string from_windows = "\uFEFF" + absl::StrReplaceAll(text, {{"\n", "\r\n"}});
    Require(ParseTopology(from_windows) == hardware, "a BOM and CRLF change nothing");
  }
  if (!hardware.ok()) {
    const std::string_view message = hardware.status().message();
    Require(absl::IsInvalidArgument(hardware.status()) && message.size() < 300 &&
                std::ranges::all_of(message, absl::ascii_isprint),
            "an error is one short line of plain text", message);
    return trial.Count("refused");
  }
  CheckHardware(*hardware);
  CheckMachine(BuildMachine(*hardware), trial);
  trial.Count("accepted");
}

}  // namespace

Fuzzer TopologyFuzzer(const std::vector<std::string>& files) {
  std::vector<std::string> samples;
  for (const char* path : kTopologySamples) {
    RequireOk(ParseTopology(samples.emplace_back(ReadSample(path))).status(), path);
  }
  for (const std::string& path : files) samples.push_back(ReadSample(path));
  return [samples](Trial& trial) { TryTopology(trial.Pick(samples), trial); };
}

}  // namespace gradkv::fuzz
