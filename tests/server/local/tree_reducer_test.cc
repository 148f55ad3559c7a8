#include "server/local/tree_reducer.h"

#include <array>
#include <atomic>
#include <cmath>
#include <deque>
#include <map>
#include <memory>
#include <numeric>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "absl/synchronization/blocking_counter.h"
#include "absl/synchronization/notification.h"
#include "device/host_device.h"
#include "gtest/gtest.h"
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
    executor = std::make_unique<TreeExecutor>(std::move(devices), pool);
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

TEST(TreeReducerTest, MatchesAPlainLoopOnRandomLinksUnderRandomDelays) {
  for (unsigned seed = 0; seed < 54 && !HasFailure(); ++seed) {
    std::mt19937 random(seed);
    const int size = 1 + static_cast<int>(seed % 9);
    Rig rig(size, [&](int) { return RandomDelays(random()); });
    std::vector<int> gpus(1 + random() % 18);
    for (int& gpu : gpus) gpu = static_cast<int>(random() % size);
    const Hardware hardware = RandomMesh(size, random() % 101, random);
    TreeReducer reducer(Planned(hardware, {gpus.begin(), gpus.end()}), gpus, *rig.executor);
    CheckRandomPasses(reducer, static_cast<int>(gpus.size()), 3000, 20, seed);
  }
}

TEST(TreeReducerTest, EveryTreeOfPlansFor1To32GpusGivesTheRightSums) {
  Rig rig(32, [](int) { return StreamHook(); });
  for (int size = 1; size <= 32 && !HasFailure(); ++size) {
    SCOPED_TRACE(size);
    std::mt19937 random(size);
    std::vector<int> gpus(size);
    std::iota(gpus.begin(), gpus.end(), 0);
    const TreePlan plan =
        PlanForGpus(BuildMachine(RandomMesh(size, random() % 30, random)), gpus).value();
    TreeReducer reducer(Ready(plan), gpus, *rig.executor);
    CheckRandomPasses(reducer, size, 3000, 4, size);
    for (const SharedTree& each : plan.trees) {
      TreeReducer one_tree(Ready(TreePlan{.small_tree = each.tree}), gpus, *rig.executor);
      std::vector<int64_t> values(size);
      for (const int gpu : gpus) values[gpu] = int64_t{1} << gpu;
      ASSERT_EQ(Launch(one_tree, AllReduce(values)).get(), absl::OkStatus());
      EXPECT_EQ(values, std::vector(size, (int64_t{1} << size) - 1));
    }
  }
}

TEST(TreeReducerTest, AGpuMayHaveMoreChildrenThanOneAddTakes) {
  Rig rig(20, RandomDelays);
  std::vector<int> gpus(20);
  std::iota(gpus.begin(), gpus.end(), 0);
  TreeReducer reducer(Planned(BehindASwitch(20), {gpus.begin(), gpus.end()}), gpus, *rig.executor);
  CheckRandomPasses(reducer, 20, 3000, 40, 1);
}

TEST(TreeReducerTest, TreesGetTheirSharesOfTheChunksInTurns) {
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

TEST(TreeReducerTest, PassesWaitForThePlan) {
  Rig rig(3, RandomDelays);
  const auto plan = std::make_shared<PendingPlan>();
  TreeReducer reducer(plan, {0, 1, 2}, *rig.executor);
  std::vector<int32_t> values = {1, 2, 4};
  std::future<absl::Status> outcome = Launch(reducer, AllReduce(values));
  plan->Set(ChainPlan());
  EXPECT_EQ(outcome.get(), absl::OkStatus());
  EXPECT_EQ(values, (std::vector{7, 7, 7}));
}

TEST(TreeReducerTest, LargePassesShareBoundedScratchMemory) {
  Rig rig(3, RandomDelays);
  TreeReducer reducer(ChainOfThree(), {0, 1, 2}, *rig.executor);
  CheckRandomPasses(reducer, 3, size_t{2} << 20, 10, 1);
  for (const MeteredDevice* gpu : rig.gpus) EXPECT_LE(gpu->allocated, size_t{16} << 20);
}

TEST(TreeReducerTest, AHalfPrecisionMeanDoesNotOverflowOnTheWay) {
  Rig rig(3, RandomDelays);
  TreeReducer reducer(ChainOfThree(), {0, 1, 2, 2}, *rig.executor);
  std::vector<Float16> values(4, Float16{0x7BFF});  // The largest.
  LocalPass pass = AllReduce(values);
  pass.reduce = Reduce::kMean;
  for (LocalPass::Input& input : pass.inputs) input.weight = 1e6;
  ASSERT_EQ(Launch(reducer, pass).get(), absl::OkStatus());
  for (const Float16 value : values) EXPECT_EQ(value.bits, 0x7BFF);
}

TEST(TreeReducerTest, TheChunkChoosesTheTreeAndIdleSubtreesAreSkipped) {
  std::array<std::atomic<bool>, 3> used;
  Rig rig(3, [&](int gpu) {
    return [&used, gpu] {
      used.at(gpu) = true;
      return absl::OkStatus();
    };
  });
  TreeReducer reducer(ChainOfThree(), {0, 1, 2}, *rig.executor);
  // Worker 0 alone takes part, so the GPUs in use are those from it to the root.
  const auto path = [&](size_t chunk, size_t chunk_count) {
    std::vector<float> value = {1};
    LocalPass pass = AllReduce(value);
    pass.chunk = chunk;
    pass.chunk_count = chunk_count;
    EXPECT_EQ(Launch(reducer, pass).get(), absl::OkStatus());
    return std::array{used[0].exchange(false), used[1].exchange(false), used[2].exchange(false)};
  };
  EXPECT_EQ(path(0, 1), (std::array{true, true, false}));
  EXPECT_EQ(path(0, 9), (std::array{true, false, false}));
  EXPECT_EQ(path(5, 9), (std::array{true, true, true}));
}

TEST(TreeReducerTest, PassesOverlapAndQueueWithoutBlockingRun) {
  std::atomic<int> arrivals = 0;
  absl::BlockingCounter all_slots_busy(TreeExecutor::kSlots);
  absl::Notification resume;
  Rig rig(1, [&](int) {
    return [&] {
      if (arrivals++ < TreeExecutor::kSlots) all_slots_busy.DecrementCount();
      resume.WaitForNotification();
      return absl::OkStatus();
    };
  });
  TreeReducer reducer(Planned(Hardware::WithGpus(1), {0}), {0, 0}, *rig.executor);
  std::vector<std::vector<float>> values(100, {1, 2});
  std::deque<std::future<absl::Status>> outcomes;
  for (std::vector<float>& pair : values) outcomes.push_back(Launch(reducer, AllReduce(pair)));
  all_slots_busy.Wait();
  resume.Notify();
  for (auto& outcome : outcomes) EXPECT_EQ(outcome.get(), absl::OkStatus());
  for (const std::vector<float>& pair : values) EXPECT_EQ(pair, (std::vector<float>{3, 3}));
}

TEST(TreeReducerTest, AFailureAtAnyStepIsReportedAndWritesNothing) {
  std::atomic<int> until_failure = 0;
  Rig rig(3, [&](int) {
    return [&] { return until_failure-- == 0 ? absl::InternalError("broken") : absl::OkStatus(); };
  });
  TreeReducer reducer(ChainOfThree(), {0, 1, 2}, *rig.executor);
  std::vector<float> values = {1, 2, 4};
  // Three uploads, two hops up, one add, two hops down and three downloads.
  for (int step = 0; step < 11; ++step) {
    until_failure = step;
    EXPECT_EQ(Launch(reducer, AllReduce(values)).get(), absl::InternalError("broken"));
    EXPECT_EQ(values, (std::vector<float>{1, 2, 4}));
  }
  until_failure = 11;
  EXPECT_EQ(Launch(reducer, AllReduce(values)).get(), absl::OkStatus());
  EXPECT_EQ(values, (std::vector<float>{7, 7, 7}));
}

TEST(TreeReducerTest, ADeviceWithNoMemoryFailsPassesOnlyWhileItHasNone) {
  Rig rig(3, RandomDelays);
  TreeReducer reducer(ChainOfThree(), {0, 1, 2}, *rig.executor);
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
