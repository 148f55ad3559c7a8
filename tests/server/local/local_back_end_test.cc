#include "server/local/local_back_end.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <string>

#include "absl/synchronization/notification.h"
#include "device/cuda_device.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/local/host_trees.h"
#include "tensor/buffer.h"
#include "tests/server/local/trial.h"
#include "tests/topology/machines.h"
#include "topology/read/read.h"

namespace gradkv {
namespace {

using ::testing::HasSubstr;

Machine FourGpus() {
  return BuildMachine(ReadTopology("examples/topologies/four_gpus.txt").value());
}

// The contract of local_reducer.h, for each kind of reducer.
class LocalReducerTest : public testing::TestWithParam<std::string> {
 protected:
  std::unique_ptr<LocalBackEnd> Create() {
    const bool trees = GetParam() == "Trees";
    return LocalBackEnd::Create({trees ? std::optional(FourGpus()) : std::nullopt}, pool_).value();
  }

  ThreadPool pool_{2};
};

TEST_P(LocalReducerTest, JobsOfOneBackEndMatchAPlainLoop) {
  const auto back_end = Create();
  const auto shared_gpus = back_end->ForWorkers({0, 1, 2, 3, 4, 9}).value();
  const auto subset = back_end->ForWorkers({3, 1}).value();
  const auto helper = back_end->ForWorkers({}).value();
  CheckRandomPasses(*shared_gpus, 6, 20'000, 60, 1);
  CheckRandomPasses(*subset, 2, 600'000, 6, 2);
  CheckRandomPasses(*helper, 0, 20'000, 10, 3);
}

TEST_P(LocalReducerTest, DoneMayRunAnotherPassAndThenDestroyTheReducer) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    const Trial first(4, 30'000, seed);
    const Trial second(4, 30'000, seed + 100);
    const auto back_end = Create();
    auto reducer = back_end->ForWorkers({0, 1, 2, 3}).value();
    absl::Notification destroyed;
    reducer->Run(first.pass(), [&](const absl::Status& first_status) {
      EXPECT_EQ(first_status, absl::OkStatus());
      reducer->Run(second.pass(), [&](const absl::Status& second_status) {
        EXPECT_EQ(second_status, absl::OkStatus());
        reducer.reset();
        destroyed.Notify();
      });
    });
    destroyed.WaitForNotification();
    first.Check();
    second.Check();
  }
}

TEST_P(LocalReducerTest, TheSourceIsReleasedBeforeDone) {
  const auto back_end = Create();
  const auto reducer = back_end->ForWorkers({0}).value();
  const Buffer source = Buffer::Allocate(100'000);
  const Buffer output = Buffer::Allocate(source.size());
  std::fill_n(source.data(), source.size(), std::byte{1});
  LocalPass pass{.bytes = source.size(), .source = source.Lend(), .outputs = {{0, output.data()}}};
  absl::Notification done;
  reducer->Run(std::move(pass), [&](const absl::Status&) {
    EXPECT_FALSE(source.shared());
    done.Notify();
  });
  done.WaitForNotification();
}

INSTANTIATE_TEST_SUITE_P(Kinds, LocalReducerTest, testing::Values("Cpu", "Trees"),
                         [](const auto& kind) { return kind.param; });

TEST(LocalBackEndTest, SaysWhatItChoseAndWhy) {
  ThreadPool pool(1);
  EXPECT_THAT(LocalBackEnd::Create({}, pool).value()->Describe(), HasSubstr("CPU"));
  const std::string trees = LocalBackEnd::Create({FourGpus()}, pool).value()->Describe();
  const size_t gpus = ListCudaGpus().value_or(std::vector<CudaGpu>()).size();
  EXPECT_THAT(trees, HasSubstr(gpus >= 4 ? "4 CUDA devices" : "4 host devices"));
  EXPECT_EQ(trees.find("no GPU") != std::string::npos, gpus == 0) << trees;
}

// On NVLink alone, GPUs 0 and 5 are joined only by way of GPUs that a job of those two lacks.
TEST(LocalBackEndTest, PlansForJustTheGpusOfEachJob) {
  ThreadPool pool(2);
  HostTrees trees(BuildMachine(Dgx1V100(), kNvLinkAlone), pool);
  for (unsigned again = 0; again < 2; ++again) {
    CheckRandomPasses(*trees.ForWorkers({0, 5, 1}), 3, 3000, 10, again);
    EXPECT_THAT(Launch(*trees.ForWorkers({5, 0}), {}).get().message(),
                HasSubstr("does not connect GPUs 0 5"));
  }
}

TEST(LocalBackEndTest, RefusesANegativeLocalRank) {
  ThreadPool pool(1);
  EXPECT_THAT(
      LocalBackEnd::Create({FourGpus()}, pool).value()->ForWorkers({0, -1}).status().message(),
      HasSubstr("local rank -1"));
}

}  // namespace
}  // namespace gradkv
