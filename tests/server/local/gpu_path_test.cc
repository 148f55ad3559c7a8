// The CUDA and NCCL path, on four simulated GPUs of which 0 and 1 are peers, and 2 and 3.

#include <cuda.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <future>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "device/cuda_device.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/doubles/simulated_gpu.h"
#include "tests/server/local/gpu_rig.h"
#include "tests/server/local/trial.h"
#include "tests/topology/machines.h"

namespace gradkv {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Cards = std::vector<std::optional<int>>;
using doubles::Count;

constexpr std::nullopt_t kCpu = std::nullopt;

// Worker w gives (w + 1) * (i % 1000) at place i. The last element is not part of the tensor.
class AllReduce {
 public:
  AllReduce(int workers, size_t count) : arrays_(workers, std::vector<int32_t>(count + 1)) {
    pass = {.dtype = DType::kInt32, .bytes = count * sizeof(int32_t)};
    for (int worker = 0; worker < workers; ++worker) {
      for (size_t i = 0; i < count; ++i) arrays_[worker][i] = (worker + 1) * (i % 1000);
      auto* const data = reinterpret_cast<std::byte*>(arrays_[worker].data());
      pass.inputs.push_back({worker, data, 1});
      pass.outputs.push_back({worker, data});
    }
  }

  bool IsSummed() const {
    std::vector<int32_t> expected(arrays_[0].size());
    const size_t factor = arrays_.size() * (arrays_.size() + 1) / 2;
    for (size_t i = 0; i + 1 < expected.size(); ++i) expected[i] = factor * (i % 1000);
    return arrays_ == std::vector(arrays_.size(), expected);
  }

  LocalPass pass;

 private:
  std::vector<std::vector<int32_t>> arrays_;
};

void CheckAllReduces(GpuRig& rig, const Cards& cards, size_t elements, int count = 1) {
  std::deque<AllReduce> all;
  std::vector<LocalPass> passes(count);
  for (LocalPass& pass : passes) pass = all.emplace_back(cards.size(), elements).pass;
  ASSERT_EQ(rig.Run(*rig.ForWorkersOn(cards), passes), absl::OkStatus());
  for (const AllReduce& each : all) EXPECT_TRUE(each.IsSummed());
}

// For what cannot be undone: contexts, and a GPU's fault. Shows the body's failures.
void InANewProcess(void (*body)()) {
  const auto run = [&] {
    body();
    const testing::TestResult& result =
        *testing::UnitTest::GetInstance()->current_test_info()->result();
    for (int i = 0; i < result.total_part_count(); ++i) std::cerr << result.GetTestPartResult(i);
    std::_Exit(result.Failed() ? 1 : 0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
}

std::string GpusWithContexts() {
  std::string gpus;
  for (int gpu = 0; gpu < 4; ++gpu) {
    unsigned flags = 0;
    int active = 0;
    EXPECT_EQ(cuDevicePrimaryCtxGetState(gpu, &flags, &active), CUDA_SUCCESS);
    if (active != 0) absl::StrAppend(&gpus, gpu);
  }
  return gpus;
}

class Failing {
 public:
  explicit Failing(const char* what) { setenv("GRADKV_DOUBLE_FAIL", what, 1); }
  ~Failing() { setenv("GRADKV_DOUBLE_FAIL", "", 1); }
};

absl::StatusOr<ExportedBuffer> Export(GpuRig& rig, int card, size_t bytes) {
  std::promise<absl::StatusOr<ExportedBuffer>> promise;
  auto future = promise.get_future();
  rig.back_end().ExportMemory(
      ListCudaGpus().value()[card].uuid, bytes,
      [promise = std::move(promise)](absl::StatusOr<ExportedBuffer> made) mutable {
        promise.set_value(std::move(made));
      });
  return future.get();
}

TEST(GpuTreesTest, MatchAPlainLoopWithAndWithoutPeers) {
  GpuRig rig;
  rig.CheckRandomPasses({0, 1, 2, 3}, 3000, 40);
  rig.CheckRandomPasses({3, 0, 2}, 300'000, 6);
  rig.CheckRandomPasses({1}, 3000, 20);
  EXPECT_THAT(rig.back_end().Describe(), HasSubstr("trees on 4 CUDA devices"));
}

TEST(GpuTreesTest, CpuAndGpuWorkersShareAJob) {
  GpuRig rig;
  rig.CheckRandomPasses({kCpu, 0, 2, kCpu, 2}, 3000, 40);
  rig.CheckRandomPasses({kCpu, 3}, 300'000, 6);
  CheckAllReduces(rig, {1, kCpu, 2}, 3'000'000);
}

TEST(GpuTreesTest, TenWorkersShareAGpu) {
  GpuRig rig;
  rig.CheckRandomPasses({kCpu, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0}, 3000, 12, /*everyone=*/true);
}

TEST(GpuTreesTest, ADgx1RunsOnOneCard) {
  GpuRig rig({.topology = BuildMachine(Dgx1V100()), .devices = std::vector(8, 2)});
  rig.CheckRandomPasses(Cards(8, 2), 3000, 20);
  const doubles::Counters before = Count();
  CheckAllReduces(rig, Cards(8, 2), 1000);
  EXPECT_EQ(Count().device_copies - before.device_copies, 14);  // Up and down seven links.
  CheckAllReduces(rig, Cards(8, 2), 2'000'000);
}

TEST(GpuTreesTest, AnAllReduceAmongPeersNeverLeavesTheGpus) {
  GpuRig rig;
  const doubles::Counters before = Count();
  const int64_t bytes = 40'000'000;
  CheckAllReduces(rig, {2, 3}, bytes / 4);
  EXPECT_EQ(Count().bytes_to_peer - before.bytes_to_peer, 2 * bytes);
  EXPECT_EQ(Count().bytes_to_host - before.bytes_to_host, 2 * (bytes + 1));  // The test's own.
  EXPECT_EQ(Count().pinned_bytes, before.pinned_bytes);
}

TEST(GpuTreesTest, EachRootSendsItsOwnChunksDown) {
  GpuRig rig({.topology = BuildMachine(BehindASwitch(4)), .devices = {0, 0, 0, 0}});
  AllReduce input(4, 1000);
  input.pass.outputs.clear();
  input.pass.chunk_count = 16;
  std::vector<LocalPass> passes(16, input.pass);
  std::vector results(16, std::vector<int32_t>(1000));
  for (size_t chunk = 0; chunk < passes.size(); ++chunk) {
    passes[chunk].chunk = chunk;
    passes[chunk].result = reinterpret_cast<std::byte*>(results[chunk].data());
  }
  const auto reducer = rig.ForWorkersOn(Cards(4, 0));
  const doubles::Counters before = Count();
  for (const LocalPass& pass : passes) ASSERT_EQ(rig.Run(*reducer, {pass}), absl::OkStatus());
  for (const std::vector<int32_t>& result : results) EXPECT_EQ(result[999], 9990);
  EXPECT_EQ(Count().pinned_bytes - before.pinned_bytes, 4 * (4 << 20));  // A buffer at each root.
}

TEST(GpuTreesTest, ManySmallKeysShareLaunches) {
  GpuRig rig;
  CheckAllReduces(rig, {0, 1}, 100);  // Makes the plan.
  const doubles::Counters before = Count();
  CheckAllReduces(rig, {0, 1}, 101, 48);
  EXPECT_EQ(Count().launches - before.launches, 4);  // A gather, an add and two scatters.
  EXPECT_EQ(Count().device_copies - before.device_copies, 2);
}

TEST(GpuTreesTest, AWorkerWithNoPartMayBeWhatJoinsTheOthers) {
  GpuRig rig({.topology = BuildMachine(Dgx1V100(), kNvLinkAlone), .devices = std::vector(8, 0)});
  rig.CheckRandomPasses(Cards(6, 0), 1000, 60);
}

TEST(GpuTreesTest, ContextsAreMadeOnlyOnGpusInUse) {
  InANewProcess([] {
    for (const auto& topology : {std::optional<Machine>(), {BuildMachine(BehindASwitch(4))}}) {
      GpuRig rig({.topology = topology, .local_reduce = LocalReduce::kAuto});
      rig.CheckRandomPasses({kCpu, kCpu}, 3000, 5);
    }
    EXPECT_EQ(GpusWithContexts(), "");
    GpuRig rig;
    rig.CheckRandomPasses({kCpu, 3, 1}, 3000, 10);
    EXPECT_EQ(GpusWithContexts(), "13");
  });
}

TEST(GpuTreesTest, AFaultFailsThePassesOfItsGpuAlone) {
  InANewProcess([] {
    GpuRig rig;
    const ExportedBuffer buffer = Export(rig, 3, 1000).value();
    const LocalPass pass{.bytes = 1000,
                         .outputs = {{0, buffer.memory.data(), buffer.memory.gpu()}}};
    const auto reducer = rig.back_end().ForWorkers({}).value();
    EXPECT_EQ(Launch(*reducer, pass).get(), absl::OkStatus());
    doubles::FailGpu(3);
    EXPECT_THAT(Launch(*reducer, pass).get().message(), HasSubstr("GPU 3"));
    CheckAllReduces(rig, {0, 1}, 1000);
  });
}

TEST(ExportTest, MemoryIsZeroedAndGivenBack) {
  const int64_t before = Count().device_bytes;
  {
    GpuRig rig;
    const Buffer memory = Export(rig, 2, 1000).value().memory;
    EXPECT_EQ(memory.gpu(), 2);
    EXPECT_EQ(Count().device_bytes - before, (2 + 8) << 20);  // With one slot's scratch memory.
    std::vector<std::byte> result(1000, std::byte{1});
    const LocalPass pass{
        .bytes = 1000, .inputs = {{0, memory.data(), 1, 2}}, .result = result.data()};
    EXPECT_EQ(Launch(*rig.back_end().ForWorkers({0}).value(), pass).get(), absl::OkStatus());
    EXPECT_EQ(result, std::vector<std::byte>(1000));
  }
  EXPECT_EQ(Count().device_bytes, before);
}

TEST(ExportTest, AFullGpuHasAnErrorOfItsOwn) {
  GpuRig rig({.topology = BuildMachine(BehindASwitch(2)), .devices = {1, 1}});
  EXPECT_EQ(Export(rig, 1, ~size_t{0}).status().code(), absl::StatusCode::kResourceExhausted);
  const absl::Status elsewhere = Export(rig, 0, 8).status();
  EXPECT_EQ(elsewhere.code(), absl::StatusCode::kFailedPrecondition);
  EXPECT_THAT(elsewhere.message(), HasSubstr("--devices"));
  const Failing failing("ipc-export");
  EXPECT_EQ(Export(rig, 1, 8).status().code(), absl::StatusCode::kFailedPrecondition);
}

LocalOptions With(LocalReduce way) {
  return {.topology = BuildMachine(BehindASwitch(4)),
          .local_reduce = way,
          .nccl_library = "tests/doubles/libnccl.so.2"};
}

TEST(NcclTest, MatchesAPlainLoopOnOneToFourRanks) {
  GpuRig rig(With(LocalReduce::kNccl));
  for (const Cards& cards : {Cards{2}, Cards{3, 1}, Cards{0, 1, 2, 3}}) {
    const int64_t before = Count().collectives;
    rig.CheckRandomPasses(cards, 3000, 30, /*everyone=*/true);
    EXPECT_GT(Count().collectives - before, 30);
    rig.CheckRandomPasses(cards, 3000, 10);
  }
  rig.CheckRandomPasses({3, 1}, 2'000'000, 6, /*everyone=*/true);
  EXPECT_THAT(rig.notes(), HasSubstr("NCCL joins GPUs 1,3\n"));
  EXPECT_THAT(rig.warnings(), IsEmpty());
  EXPECT_THAT(rig.back_end().Describe(), ContainsRegex("^NCCL 2[.0-9]+ on 4 CUDA devices"));
}

TEST(NcclTest, LeavesToTreesAMeanThatItWouldUnderflow) {
  GpuRig rig(With(LocalReduce::kNccl));
  std::vector<Float16> values(4, Float16{1});  // The least above 0.
  LocalPass pass{.dtype = DType::kFloat16, .bytes = 2, .reduce = Reduce::kMean};
  for (const int worker : {0, 1}) {
    pass.inputs.push_back({worker, reinterpret_cast<std::byte*>(&values[2 * worker]), 1});
    pass.outputs.push_back({worker, reinterpret_cast<std::byte*>(&values[2 * worker])});
  }
  ASSERT_EQ(rig.Run(*rig.ForWorkersOn({0, 1}), {pass}), absl::OkStatus());
  EXPECT_EQ(values[0].bits, 1);
}

TEST(NcclTest, TreesAreUsedWhereItCannotBeAndTheLogSaysWhy) {
  const auto warnings = [](const LocalOptions& options, const Cards& cards) {
    GpuRig rig(options);
    const int64_t before = Count().collectives;
    CheckAllReduces(rig, cards, 1000, 3);
    EXPECT_EQ(Count().collectives, before);
    EXPECT_EQ(std::ranges::count(rig.warnings(), '\n'), 1);
    EXPECT_THAT(rig.warnings(), testing::StartsWith("trees are used instead of NCCL"));
    return rig.warnings();
  };
  LocalOptions options = With(LocalReduce::kNccl);
  EXPECT_THAT(warnings(options, {0, 0}), HasSubstr("a GPU of their own"));
  {
    const Failing failing("nccl-init");
    EXPECT_THAT(warnings(options, {0, 1}), HasSubstr("cannot join the GPUs"));
  }
  options.nccl_library = "libm.so.6";
  EXPECT_THAT(warnings(options, {0, 1}), HasSubstr("too old"));
  options.nccl_library = "no/such/libnccl.so.2";
  EXPECT_THAT(warnings(options, {0, 1}), HasSubstr("no/such/libnccl.so.2"));
  options.devices = {0, 0, 1, 1};
  EXPECT_THAT(warnings(options, {0, 1}), HasSubstr("on one card"));
}

TEST(NcclTest, AFailureAbortsEveryRankAndLaterPassesTakeTrees) {
  for (const char* failure : {"nccl-async", "nccl-call"}) {
    GpuRig rig(With(LocalReduce::kNccl));
    const int64_t before = Count().aborts;
    const Failing failing(failure);
    const AllReduce doomed(3, 1000);
    EXPECT_THAT(rig.Run(*rig.ForWorkersOn({0, 1, 2}), {doomed.pass}).message(), HasSubstr("NCCL"));
    EXPECT_EQ(Count().aborts - before, 3);
    CheckAllReduces(rig, {0, 1, 2}, 1000);
    EXPECT_THAT(rig.back_end().Describe(), testing::StartsWith("trees"));
  }
}

TEST(NcclTest, AutoTimesEachSizeClassOnceAndKeepsToItsChoice) {
  GpuRig rig(With(LocalReduce::kAuto));
  CheckAllReduces(rig, {0, 1}, 1000, 5);
  EXPECT_THAT(rig.notes(), ContainsRegex("all-reduce of 16 KiB on 2 GPUs: trees take [0-9]+ us"));
  const std::string notes = rig.notes();
  const int64_t before = Count().collectives;
  CheckAllReduces(rig, {0, 1}, 2000, 5);
  EXPECT_EQ(rig.notes(), notes);
  EXPECT_EQ(Count().collectives - before, notes.ends_with("NCCL is used\n") ? 5 : 0);

  rig.CheckRandomPasses({0, 1}, 60'000, 12, /*everyone=*/true);
  for (const char* timed : {"\nall-reduce of 64 KiB", "\nreduce of", "\nbroadcast of"}) {
    EXPECT_THAT(rig.notes(), HasSubstr(timed));
  }
}

}  // namespace
}  // namespace gradkv
