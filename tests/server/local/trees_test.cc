#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <deque>
#include <map>
#include <memory>
#include <numeric>
#include <random>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "absl/synchronization/notification.h"
#include "device/host_device.h"
#include "gtest/gtest.h"
#include "server/local/host_trees.h"
#include "tests/device/random_delays.h"
#include "tests/server/local/trial.h"
#include "tests/topology/machines.h"

namespace gradkv {
namespace {

// Counts what is allocated, and refuses while `full` is set.
class MeteredDevice final : public Device {
 public:
  explicit MeteredDevice(StreamHook hook) : host_(MakeHostDevice(std::move(hook))) {}

  absl::StatusOr<DeviceMemory> Allocate(size_t bytes) override {
    if (full) return absl::ResourceExhaustedError("full");
    allocated += bytes;
    return host_->Allocate(bytes);
  }
  absl::StatusOr<DeviceMemory> AllocateStaging(size_t bytes) override {
    return host_->AllocateStaging(bytes);
  }
  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override { return host_->CreateEvent(); }
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override { return host_->CreateStream(); }
  bool Reaches(const Device& /*peer*/) override { return has_peers; }

  std::atomic<bool> has_peers = true;
  std::atomic<bool> full = false;
  std::atomic<size_t> allocated = 0;

 private:
  std::unique_ptr<Device> host_;
};

// An executor whose GPU number g has the hook `hook_for(g)`.
struct Rig {
  template <typename HookFor>
  Rig(int size, HookFor hook_for) {
    Devices devices;
    for (int gpu = 0; gpu < size; ++gpu) {
      auto device = std::make_unique<MeteredDevice>(hook_for(gpu));
      gpus.push_back(device.get());
      devices.push_back(std::move(device));
    }
    executor = std::make_unique<TreeExecutor>(std::move(devices),
                                              Grid<Route>(size, std::vector<Route>(size)), pool);
  }

  ThreadPool pool{2};
  std::vector<MeteredDevice*> gpus;
  std::unique_ptr<TreeExecutor> executor;
};

std::shared_ptr<PendingPlan> Ready(absl::StatusOr<TreePlan> plan) {
  auto pending = std::make_shared<PendingPlan>();
  pending->Set(std::move(plan));
  return pending;
}

std::shared_ptr<PendingPlan> Planned(const Hardware& hardware, const std::set<int>& gpus) {
  return Ready(PlanForGpus(BuildMachine(hardware), {gpus.begin(), gpus.end()}));
}

// The chain 0 - 1 - 2. The small tree hangs from its middle, and the others from its ends.
TreePlan ChainPlan() {
  return {.trees = {{{0, {{0, 1}, {1, 2}}}, 0.75}, {{2, {{2, 1}, {1, 0}}}, 0.25}},
          .small_tree = Tree{1, {{1, 0}, {1, 2}}}};
}

std::shared_ptr<PendingPlan> ChainOfThree() { return Ready(ChainPlan()); }

// In place, one element for each worker.
template <typename T>
LocalPass AllReduce(std::vector<T>& values) {
  LocalPass pass{.dtype = DTypeOf(values.data()), .bytes = sizeof(T)};
  for (int worker = 0; T& value : values) {
    pass.inputs.push_back({worker, reinterpret_cast<std::byte*>(&value), 1});
    pass.outputs.push_back({worker++, reinterpret_cast<std::byte*>(&value)});
  }
  return pass;
}

LocalPass AllReduceOfArrays(std::vector<std::vector<int32_t>>& arrays) {
  LocalPass pass{.dtype = DType::kInt32, .bytes = arrays[0].size() * sizeof(int32_t)};
  for (int worker = 0; std::vector<int32_t>& array : arrays) {
    pass.inputs.push_back({worker, reinterpret_cast<std::byte*>(array.data()), 1});
    pass.outputs.push_back({worker++, reinterpret_cast<std::byte*>(array.data())});
  }
  return pass;
}

TEST(TreesTest, MatchesAPlainLoopOnRandomLinksUnderRandomDelays) {
  for (unsigned seed = 0; seed < 54 && !HasFailure(); ++seed) {
    std::mt19937 random(seed);
    const int size = 1 + static_cast<int>(seed % 9);
    Rig rig(size, [&](int) { return RandomDelays(random()); });
    for (MeteredDevice* gpu : rig.gpus) gpu->has_peers = random() % 4 != 0;
    std::vector<int> gpus(1 + random() % 18);
    for (int& gpu : gpus) gpu = static_cast<int>(random() % size);
    const Hardware hardware = RandomMesh(size, random() % 101, random);
    HostTreeReducer reducer(Planned(hardware, {gpus.begin(), gpus.end()}), gpus, *rig.executor);
    CheckRandomPasses(reducer, static_cast<int>(gpus.size()), 3000, 20, seed);
  }
}

TEST(TreesTest, EveryTreeOfPlansFor1To32GpusGivesTheRightSums) {
  Rig rig(32, [](int) { return StreamHook(); });
  for (int size = 1; size <= 32 && !HasFailure(); ++size) {
    SCOPED_TRACE(size);
    std::mt19937 random(size);
    std::vector<int> gpus(size);
    std::iota(gpus.begin(), gpus.end(), 0);
    const TreePlan plan =
        PlanForGpus(BuildMachine(RandomMesh(size, random() % 30, random)), gpus).value();
    HostTreeReducer reducer(Ready(plan), gpus, *rig.executor);
    CheckRandomPasses(reducer, size, 3000, 4, size);
    for (const SharedTree& each : plan.trees) {
      HostTreeReducer one_tree(Ready(TreePlan{.small_tree = each.tree}), gpus, *rig.executor);
      std::vector<int64_t> values(size);
      for (const int gpu : gpus) values[gpu] = int64_t{1} << gpu;
      ASSERT_EQ(Launch(one_tree, AllReduce(values)).get(), absl::OkStatus());
      EXPECT_EQ(values, std::vector(size, (int64_t{1} << size) - 1));
    }
  }
}

TEST(TreesTest, AGpuMayHaveMoreChildrenThanOneAddTakes) {
  Rig rig(20, RandomDelays);
  std::vector<int> gpus(20);
  std::iota(gpus.begin(), gpus.end(), 0);
  HostTreeReducer reducer(Planned(BehindASwitch(20), {gpus.begin(), gpus.end()}), gpus,
                          *rig.executor);
  CheckRandomPasses(reducer, 20, 3000, 40, 1);
}

TEST(TreesTest, TreesGetTheirSharesOfTheChunksInTurns) {
  const TreePlan plan = PlanForGpus(BuildMachine(Dgx1V100()), {0, 1, 2, 3, 5, 6}).value();
  for (const size_t count : {2, 7, 64, 210, 1000}) {
    std::map<const Tree*, int> chunks;
    for (size_t chunk = 0; chunk < count; ++chunk) {
      ++chunks[&TreeForChunk(plan, chunk, count)];
      const auto so_far = static_cast<double>(chunk + 1);
      const double slack = chunk + 1 == count ? 1 : 1 + std::sqrt(so_far);
      for (const auto& [tree, share] : plan.trees) {
        ASSERT_NEAR(chunks[&tree], share * so_far, slack) << chunk << " of " << count;
      }
    }
  }
}

TEST(TreesTest, PassesWaitForThePlan) {
  Rig rig(3, RandomDelays);
  const auto plan = std::make_shared<PendingPlan>();
  HostTreeReducer reducer(plan, {0, 1, 2}, *rig.executor);
  std::vector<int32_t> values = {1, 2, 4};
  std::future<absl::Status> outcome = Launch(reducer, AllReduce(values));
  plan->Set(ChainPlan());
  EXPECT_EQ(outcome.get(), absl::OkStatus());
  EXPECT_EQ(values, (std::vector{7, 7, 7}));
}

TEST(TreesTest, LargePassesShareBoundedScratchMemory) {
  Rig rig(3, RandomDelays);
  HostTreeReducer reducer(ChainOfThree(), {0, 1, 2}, *rig.executor);
  std::vector values(3, std::vector<int32_t>(20'000'000));
  for (std::vector<int32_t>& each : values) std::iota(each.begin(), each.end(), 0);
  ASSERT_EQ(Launch(reducer, AllReduceOfArrays(values)).get(), absl::OkStatus());
  for (const std::vector<int32_t>& each : values) {
    for (int32_t i = 0; const int32_t value : each) ASSERT_EQ(value, 3 * i++);
  }
  for (const MeteredDevice* gpu : rig.gpus) EXPECT_LE(gpu->allocated, size_t{64} << 20);
}

TEST(TreesTest, AWholeTensorIsSpreadOverTheTreesByTheirShares) {
  const TreePlan plan = ChainPlan();
  const LocalPass pass{.bytes = (size_t{400} << 20) - 8};
  std::map<const Tree*, int> pieces;
  size_t end = 0;
  for (const Piece& piece : CutIntoPieces(pass, plan)) {
    EXPECT_EQ(std::exchange(end, end + piece.bytes), piece.offset);
    EXPECT_LE(piece.bytes, PieceCapacity(*piece.tree));
    ++pieces[piece.tree];
  }
  EXPECT_EQ(end, pass.bytes);
  EXPECT_EQ(pieces,
            (std::map<const Tree*, int>{{&plan.trees[0].tree, 75}, {&plan.trees[1].tree, 25}}));
}

TEST(TreesTest, AHalfPrecisionMeanDoesNotOverflowOnTheWay) {
  Rig rig(3, RandomDelays);
  HostTreeReducer reducer(ChainOfThree(), {0, 1, 2, 2}, *rig.executor);
  std::vector<Float16> values(4, Float16{0x7BFF});  // The largest.
  LocalPass pass = AllReduce(values);
  pass.reduce = Reduce::kMean;
  for (LocalPass::Input& input : pass.inputs) input.weight = 1e6;
  ASSERT_EQ(Launch(reducer, pass).get(), absl::OkStatus());
  for (const Float16 value : values) EXPECT_EQ(value.bits, 0x7BFF);
}

TEST(TreesTest, TheChunkChoosesTheTreeAndIdleSubtreesAreSkipped) {
  std::array<std::atomic<bool>, 3> used;
  Rig rig(3, [&](int gpu) {
    return [&used, gpu] {
      used.at(gpu) = true;
      return absl::OkStatus();
    };
  });
  HostTreeReducer reducer(ChainOfThree(), {0, 1, 2}, *rig.executor);
  // Worker 0 alone takes part, so the GPUs in use are those from it to the root.
  const auto path = [&](size_t chunk, size_t chunk_count) {
    std::vector<float> value = {1};
    std::array<std::byte, sizeof(float)> result{};
    LocalPass pass = AllReduce(value);
    pass.result = result.data();
    pass.chunk = chunk;
    pass.chunk_count = chunk_count;
    EXPECT_EQ(Launch(reducer, pass).get(), absl::OkStatus());
    return std::array{used[0].exchange(false), used[1].exchange(false), used[2].exchange(false)};
  };
  EXPECT_EQ(path(0, 1), (std::array{true, true, false}));
  EXPECT_EQ(path(0, 9), (std::array{true, false, false}));
  EXPECT_EQ(path(5, 9), (std::array{true, true, true}));
}

TEST(TreesTest, PassesOverlapAndThoseThatQueueShareOneAdd) {
  std::atomic<int> arrivals = 0;
  absl::Notification resume;
  Rig rig(1, [&](int) {
    return [&] {
      ++arrivals;
      resume.WaitForNotification();
      return absl::OkStatus();
    };
  });
  HostTreeReducer reducer(Planned(Hardware::WithGpus(1), {0}), {0, 0}, *rig.executor);
  std::vector<std::vector<float>> values(100, {1, 2});
  std::deque<std::future<absl::Status>> outcomes;
  for (std::vector<float>& pair : values) {
    outcomes.push_back(Launch(reducer, AllReduce(pair)));
    while (arrivals < std::min<int>(outcomes.size(), TreeExecutor::kSlots))
      std::this_thread::yield();
  }
  resume.Notify();
  for (auto& outcome : outcomes) EXPECT_EQ(outcome.get(), absl::OkStatus());
  for (const std::vector<float>& pair : values) EXPECT_EQ(pair, (std::vector<float>{3, 3}));
  // An add and a copy for each slot's pass. For the rest, an add and a scatter to each worker.
  EXPECT_EQ(arrivals, 2 * TreeExecutor::kSlots + 3);
}

TEST(TreesTest, AFailureAtAnyStepIsReported) {
  std::atomic<int> until_failure = 0;
  Rig rig(3, [&](int) {
    return [&] { return until_failure-- == 0 ? absl::InternalError("broken") : absl::OkStatus(); };
  });
  HostTreeReducer reducer(ChainOfThree(), {0, 1, 2}, *rig.executor);
  std::vector<float> values = {1, 2, 4};
  // Two hops up, one add and two hops down.
  for (int step = 0; step < 5; ++step) {
    until_failure = step;
    EXPECT_EQ(Launch(reducer, AllReduce(values)).get(), absl::InternalError("broken"));
    values = {1, 2, 4};
  }
  until_failure = 5;
  EXPECT_EQ(Launch(reducer, AllReduce(values)).get(), absl::OkStatus());
  EXPECT_EQ(values, (std::vector<float>{7, 7, 7}));
}

TEST(TreesTest, ReservedMemoryCarriesAllPassesOnDevicesThatFillUp) {
  Rig rig(3, RandomDelays);
  for (const int gpu : {0, 1, 2}) {
    ASSERT_EQ(rig.executor->Reserve(gpu), absl::OkStatus());
    rig.gpus[gpu]->full = true;
  }
  HostTreeReducer reducer(ChainOfThree(), {0, 1, 2}, *rig.executor);
  CheckRandomPasses(reducer, 3, 3000, 50, 1);
}

TEST(TreesTest, ADeviceWithNoMemoryFailsPassesOnlyWhileItHasNone) {
  Rig rig(3, RandomDelays);
  HostTreeReducer reducer(ChainOfThree(), {0, 1, 2}, *rig.executor);
  std::vector<int32_t> values = {1, 2, 4};
  rig.gpus[2]->full = true;
  for (int i = 0; i <= TreeExecutor::kSlots; ++i) {
    EXPECT_EQ(Launch(reducer, AllReduce(values)).get(), absl::ResourceExhaustedError("full"));
  }
  rig.gpus[2]->full = false;
  EXPECT_EQ(Launch(reducer, AllReduce(values)).get(), absl::OkStatus());
  EXPECT_EQ(values, (std::vector{7, 7, 7}));
}

}  // namespace
}  // namespace gradkv
