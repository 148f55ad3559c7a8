#include "topology/live/discover.h"

#include <cstdio>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/topology/path.h"
#include "topology/live/match.h"
#include "topology/live/nvml.h"
#include "topology/model.h"

// What an nvmlDevice_t points to. nvml.h leaves it to the library.
struct nvmlDevice_st {
  unsigned bus;
  std::vector<int> links;  // The bus at each one's other end, or one of the constants below.
  unsigned pcie_generation = 4;
  unsigned speed_field = NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON;
  bool lost = false;
};

namespace gradkv {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr int kDown = -1;
constexpr int kToSwitch = -2;
constexpr int kToCpu = -3;

// A driver that answers as nvml.h documents. A bus's two hexadecimal digits are its socket and its
// place there, where pairs share a switch.
class DiscoverTest : public testing::Test {
 protected:
  DiscoverTest() {
    nvml_.init = [this] { return ++users_, NVML_SUCCESS; };
    nvml_.shutdown = [this] { return --users_, NVML_SUCCESS; };
    nvml_.error_string = [](nvmlReturn_t result) {
      return result == NVML_ERROR_GPU_IS_LOST ? "GPU is lost" : "another error";
    };
    nvml_.handle_by_bus_id = [this](const char* id, nvmlDevice_t* device) {
      if (users_ == 0) return NVML_ERROR_UNINITIALIZED;
      for (nvmlDevice_st& gpu : gpus_) {
        if (gpu.bus == std::stoul(id + 5, nullptr, 16)) return *device = &gpu, NVML_SUCCESS;
      }
      return NVML_ERROR_NOT_FOUND;
    };
    nvml_.field_values = [](nvmlDevice_t gpu, int /*count*/, nvmlFieldValue_t* field) {
      field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
      field->nvmlReturn =
          field->fieldId == gpu->speed_field ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
      field->value.uiVal = field->nvmlReturn == NVML_SUCCESS ? 26'000 : 999;  // Else undefined.
      return NVML_SUCCESS;
    };
    nvml_.pcie_generation = [](nvmlDevice_t gpu, unsigned* generation) {
      if (gpu->lost) return NVML_ERROR_GPU_IS_LOST;
      *generation = gpu->pcie_generation;
      return *generation == 0 ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
    };
    nvml_.pcie_width = [](nvmlDevice_t, unsigned* lanes) { return *lanes = 16, NVML_SUCCESS; };
    nvml_.common_ancestor = [](nvmlDevice_t a, nvmlDevice_t b, nvmlGpuTopologyLevel_t* level) {
      *level = a->bus / 16 == b->bus / 16 ? NVML_TOPOLOGY_NODE : NVML_TOPOLOGY_SYSTEM;
      if (a->bus / 2 == b->bus / 2) *level = NVML_TOPOLOGY_SINGLE;
      return NVML_SUCCESS;
    };
    AnswerAboutLinks();
  }

  ~DiscoverTest() override { EXPECT_EQ(users_, 0); }

  void AnswerAboutLinks() {
    nvml_.link_state = [](nvmlDevice_t gpu, unsigned link, nvmlEnableState_t* state) {
      if (gpu->links.empty()) return NVML_ERROR_NOT_SUPPORTED;
      if (link >= gpu->links.size()) return NVML_ERROR_INVALID_ARGUMENT;
      *state = gpu->links[link] == kDown ? NVML_FEATURE_DISABLED : NVML_FEATURE_ENABLED;
      return NVML_SUCCESS;
    };
    nvml_.remote_type = [](nvmlDevice_t gpu, unsigned link, nvmlIntNvLinkDeviceType_t* type) {
      const int end = gpu->links.at(link);
      *type = end == kToCpu ? NVML_NVLINK_DEVICE_TYPE_IBMNPU : NVML_NVLINK_DEVICE_TYPE_GPU;
      if (end == kToSwitch || end == kDown) *type = NVML_NVLINK_DEVICE_TYPE_SWITCH;
      return NVML_SUCCESS;
    };
    nvml_.remote_pci = [](nvmlDevice_t gpu, unsigned link, nvmlPciInfo_t* pci) {
      if (gpu->links.at(link) == kToSwitch) return NVML_ERROR_NOT_SUPPORTED;
      *pci = {.bus = static_cast<unsigned>(gpu->links[link]) & 0xFF};
      std::snprintf(pci->busId, sizeof(pci->busId), NVML_DEVICE_PCI_BUS_ID_FMT,
                    NVML_DEVICE_PCI_BUS_ID_FMT_ARGS(pci));
      return NVML_SUCCESS;
    };
  }

  // CUDA's view of the GPUs on these buses, all of them peers.
  static std::vector<CudaGpu> Visible(const std::vector<std::string>& buses) {
    std::vector<CudaGpu> gpus;
    gpus.reserve(buses.size());
    for (const std::string& bus : buses) {
      gpus.push_back({"0000:" + bus + ":00.0", 60, std::vector(buses.size(), true)});
    }
    return gpus;
  }

  Machine Find(const std::vector<CudaGpu>& visible) {
    return BuildMachine(Discover(visible, nvml_).value());
  }

  std::vector<nvmlDevice_st> gpus_ = {
      {0x1A, {0x1B, 0x2C, 0x2C, kDown, kToCpu}},
      {0x1B, {0x1A}},
      {0x1C, {}},
      {0x2C, {0x1A, 0x1A}},
  };
  Nvml nvml_;
  int users_ = 0;
};

TEST_F(DiscoverTest, FollowsCudasOrderAndSubset) {
  const Machine machine = Find(Visible({"2C", "1C", "1A"}));
  EXPECT_EQ(machine.gpus[0], (Machine::Gpu{0, "0000:2c:00.0"}));
  EXPECT_EQ(Path(machine, 0, 2), "GPU 0 - GPU 2: 52");
  EXPECT_EQ(Path(machine, 1, 2), "GPU 1 - CPU 1: 32, GPU 2 - CPU 1: 32");
  EXPECT_EQ(Path(machine, 0, 1), "GPU 0 - CPU 0: 32, GPU 1 - CPU 1: 32, CPU 0 - CPU 1: 32");
  EXPECT_THAT(machine.assumptions, ElementsAre(HasSubstr("--socket-gbs")));
}

TEST_F(DiscoverTest, WithoutPeerAccessEvenAnNvLinkPairGoesThroughHostMemory) {
  std::vector<CudaGpu> visible = Visible({"1A", "1B"});
  EXPECT_EQ(Path(Find(visible), 0, 1), "GPU 0 - GPU 1: 26");
  visible[1].can_access[0] = false;
  const Machine machine = Find(visible);
  EXPECT_EQ(machine.routes[0][1].kind, Route::Kind::kHostMemory);
  EXPECT_EQ(Path(machine, 0, 1),
            "GPU 0 - PCIe switch 0: 32, PCIe switch 0 - CPU 0: 32, "
            "GPU 1 - PCIe switch 0: 32, PCIe switch 0 - CPU 0: 32");
}

TEST_F(DiscoverTest, CountsTheActiveLinksToSwitches) {
  for (nvmlDevice_st& gpu : gpus_) {
    gpu.links.assign(NVML_NVLINK_MAX_LINKS, kToSwitch);
    gpu.speed_field = NVML_FI_DEV_NVLINK_GET_SPEED;
  }
  gpus_[3].links[7] = kDown;
  const Machine machine = Find(Visible({"1A", "2C"}));
  EXPECT_EQ(Path(machine, 0, 1), "GPU 0 - NVSwitch 0: 468, GPU 1 - NVSwitch 0: 442");
  EXPECT_THAT(machine.assumptions, IsEmpty());
}

TEST_F(DiscoverTest, StatesWhatTheDriverDoesNotSay) {
  for (nvmlDevice_st& gpu : gpus_) gpu.pcie_generation = gpu.speed_field = 0;
  nvml_.common_ancestor = [](auto...) { return NVML_ERROR_NOT_SUPPORTED; };
  const Machine machine = Find(Visible({"1A", "1B", "2C"}));
  EXPECT_EQ(Path(machine, 0, 1), "GPU 0 - GPU 1: 20");
  EXPECT_EQ(Path(machine, 1, 2), "GPU 1 - CPU 0: 16, GPU 2 - CPU 0: 16");
  EXPECT_THAT(machine.assumptions,
              ElementsAre(HasSubstr("20 GB/s"), HasSubstr("share a CPU"), HasSubstr("16 GB/s")));
}

TEST_F(DiscoverTest, DoubtsALinkOfNoKnownTypeThatLeadsToNoGpu) {
  for (const nvmlReturn_t result : {NVML_SUCCESS, NVML_ERROR_NOT_SUPPORTED}) {
    nvml_.remote_type = [result](nvmlDevice_t, unsigned, nvmlIntNvLinkDeviceType_t* type) {
      return *type = NVML_NVLINK_DEVICE_TYPE_UNKNOWN, result;
    };
    gpus_[0].links = {0x1B};
    EXPECT_THAT(Find(Visible({"1A", "1B"})).assumptions, IsEmpty());
    gpus_[0].links = {0x1B, 0xC0};
    EXPECT_THAT(Find(Visible({"1A", "1B"})).assumptions, ElementsAre(HasSubstr("--switch-links")));
  }
}

TEST_F(DiscoverTest, NamesTheGpuThatFails) {
  gpus_[1].lost = true;
  EXPECT_THAT(Discover(Visible({"1A", "1B"}), nvml_).status().message(),
              HasSubstr("GPU 1 (0000:1B:00.0): GPU is lost"));
  EXPECT_THAT(Discover(Visible({"77"}), nvml_).status().message(), HasSubstr("0000:77"));
  nvml_.init = [] { return NVML_ERROR_DRIVER_NOT_LOADED; };
  EXPECT_THAT(Discover(Visible({"1A"}), nvml_).status().message(), HasSubstr("cannot start"));
}

TEST_F(DiscoverTest, ATopologyFindsItsGpusInCudaByBusIdOrBusOrder) {
  const std::vector<CudaGpu> visible = Visible({"2C", "1A", "1B"});
  EXPECT_THAT(MatchCudaGpus(Find(Visible({"1B", "2C"})), visible).value(), ElementsAre(2, 0));
  EXPECT_THAT(MatchCudaGpus(BuildMachine(Hardware::WithGpus(3)), visible).value(),
              ElementsAre(1, 2, 0));
  EXPECT_THAT(MatchCudaGpus(Find(Visible({"1C"})), visible).status().message(),
              HasSubstr("GPU 0 at 0000:1c:00.0 is not among the 3"));
  EXPECT_THAT(MatchCudaGpus(BuildMachine(Hardware::WithGpus(4)), visible).status().message(),
              HasSubstr("GPU 3 is not among"));
}

TEST(ThisMachineTest, HasGpusWithBusIds) {
  const absl::StatusOr<Hardware> hardware = DiscoverThisMachine();
  if (hardware.status().message().starts_with("CUDA finds no GPU"))
    GTEST_SKIP() << hardware.status();
  ASSERT_EQ(hardware.status(), absl::OkStatus());
  EXPECT_THAT(hardware->gpus[0].bus_id, HasSubstr(":"));
}

}  // namespace
}  // namespace gradkv
