// Elastic jobs whose workers and daemons are killed, frozen or drained.

#include <array>
#include <csignal>
#include <filesystem>
#include <numeric>
#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "tests/end_to_end/elastic_run.h"
#include "tests/end_to_end/values.h"

namespace gradkv {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

class LostTrainer : public testing::TestWithParam<int> {};

TEST_P(LostTrainer, CostsTheOthersOneStepAndNoSample) {
  const bool freezes = GetParam() == SIGSTOP;
  ElasticRun job({.daemons = 2, .flags = {"--liveness-timeout", freezes ? "3" : "300"}});
  const Process victim(
      {"tests/end_to_end/victim", job.cluster().UnixAddress(1), absl::StrCat(GetParam())},
      job.cluster().Path("victim.log"));
  std::array survivors = {job.Start(0, {.company = 3}), job.Start(1, {.company = 3})};
  for (std::future<Trained>& survivor : survivors) {
    const Trained trained = survivor.get();
    EXPECT_THAT(trained.failed, ElementsAre(4));
    EXPECT_EQ(trained.samples, 100);
    job.ExpectUndisturbed(trained);
  }
  victim.Signal(SIGCONT);
  EXPECT_EQ(victim.Wait(), freezes ? 0 : 128 + SIGKILL) << victim.Output();
}

INSTANTIATE_TEST_SUITE_P(, LostTrainer, testing::Values(SIGKILL, SIGSTOP), [](const auto& test) {
  return test.param == SIGSTOP ? "Frozen" : "Killed";
});

TEST(ElasticLoss, OfADaemonCostsOneStepAndItsWorkerGivesUpInTime) {
  ElasticRun job({.daemons = 3});
  ConnectOptions options = job.OptionsFor(2);
  options.timeout = absl::Seconds(4);
  const auto orphan = Client::Connect(options).value();
  Gate gate(4);
  std::array survivors = {job.Start(0, {.company = 3}), job.Start(1, {.company = 3})};
  std::future<Trained> lost = std::async(std::launch::async, [&] {
    return Train(*orphan, {.company = 3, .before_commit = gate.Hook()});
  });
  ASSERT_TRUE(gate.Reached());
  job.cluster().daemon(2).Signal(SIGKILL);
  gate.Open();
  for (std::future<Trained>& survivor : survivors) {
    const Trained trained = survivor.get();
    // The third daemon may have died before the others heard that it was ready for step 3.
    EXPECT_THAT(trained.failed, SizeIs(testing::Le(1)));
    job.ExpectUndisturbed(trained);
  }
  EXPECT_THROW(lost.get(), std::runtime_error);
  EXPECT_FAILS(orphan->Close(), kUnavailable, "lost its daemon", job.cluster().UnixAddress(2),
               "could not join again");
}

TEST(ElasticLoss, AWorkerWhoseDaemonRestartsGoesOnWithTheOthersState) {
  ElasticRun job({.daemons = 2}, {.min_workers = 2});
  Gate gate(4);
  std::array workers = {job.Start(0, {.shares_state = true}),
                        job.Start(1, {.shares_state = true, .before_commit = gate.Hook()})};
  ASSERT_TRUE(gate.Reached());
  job.cluster().daemon(1).Signal(SIGKILL);
  gate.Open();
  job.cluster().Start(1);
  for (std::future<Trained>& worker : workers) {
    const Trained trained = worker.get();
    EXPECT_THAT(trained.committed, SizeIs(kTrainingSteps));
    EXPECT_EQ(trained.samples, 100);
    job.ExpectUndisturbed(trained);
  }
}

TEST(ElasticLoss, CallsInFlightAndSharedMemoryOutlastTheDaemon) {
  ElasticRun job({.daemons = 2});
  Client& bystander = job.Connect(0);
  Client& kv = job.Connect(1);
  for (Client* client : {&bystander, &kv}) {
    ASSERT_OK(
        client->Init({"w", "v"}, {Floats(kLarge, 10), Floats(kLarge, 20)}, {.optimizer = Sgd{1}}));
  }
  const auto shared = [&](float value) {
    Tensor tensor = kv.Empty({kLarge}).value();
    std::ranges::fill(tensor.values<float>(), value);
    return tensor;
  };
  const Tensor gradient = shared(1), sum = shared(2), pulled = shared(3), value = shared(4);
  Floats plain_sum(kLarge, 5), plain_pulled(kLarge);
  const auto steps = kv.Steps("train", kEndless).value();
  Step step = NextOf(*steps);
  ASSERT_OK(kv.AllReduce("plain", plain_sum));
  ASSERT_OK(kv.SetOptimizer("w", Sgd{2}));

  job.cluster().daemon(1).Signal(SIGSTOP);
  const std::array calls = {kv.Push("w", gradient), kv.AllReduce("sum", sum),
                            kv.AllReduce("plain", plain_sum), kv.Pull("v", pulled),
                            kv.Pull("v", plain_pulled)};
  job.cluster().Start(1);
  for (const Future<>& call : calls) EXPECT_OK(call);
  EXPECT_TRUE(AllEqual(sum, 0) && AllEqual(plain_sum, 0));
  EXPECT_TRUE(AllEqual(pulled, 20) && AllEqual(plain_pulled, 20));
  EXPECT_OK(kv.Push("w", gradient));
  EXPECT_FALSE(step.Commit().value());

  step = NextOf(*steps);
  EXPECT_TRUE(step.fresh && step.number == 0);
  EXPECT_OK(kv.Push("w", gradient));
  EXPECT_OK(kv.AllReduce("sum", pulled));
  EXPECT_TRUE(step.Commit().value());
  EXPECT_TRUE(AllEqual(pulled, 20));
  EXPECT_OK(kv.Pull("w", value));
  EXPECT_TRUE(AllEqual(value, 8));
}

TEST(ElasticLoss, DrainingRedoesNoStep) {
  ElasticRun job({.daemons = 2});
  absl::Notification under_way;
  absl::Notification drained;
  const auto work = [&](int host) {
    Client& kv = job.Connect(host);
    ASSERT_OK(kv.Init("steps", Floats{0}, {.optimizer = Sgd{1}}));
    Muster(kv, 2);
    const auto steps = kv.Steps("train", kEndless).value();
    // Until one step after the second worker has been away, and is back.
    for (bool parted = false, met = false; !met;) {
      Step step = NextOf(*steps);
      if (host == 1 && step.number == 3) under_way.Notify();
      ASSERT_OK(kv.Push("steps", Floats{-static_cast<float>(step.indices.size())}));
      ASSERT_TRUE(step.Commit().value()) << "step " << step.number;
      if (host == 0) {
        ASSERT_TRUE(AllEqual(kv.Pull("steps").Wait().value(), 4 * (step.number + 1)));
      }
      if (step.world_size == 1 && !std::exchange(parted, true)) drained.Notify();
      met = step.world_size == 2 && (parted || step.fresh);
    }
  };
  std::array workers = {std::async(std::launch::async, work, 0),
                        std::async(std::launch::async, work, 1)};
  ASSERT_TRUE(under_way.WaitForNotificationWithTimeout(absl::Minutes(1)));
  job.cluster().daemon(1).Signal(SIGTERM);
  EXPECT_EQ(job.cluster().daemon(1).Wait(), 0);
  EXPECT_TRUE(drained.WaitForNotificationWithTimeout(absl::Minutes(1)));
  job.cluster().Start(1);
  for (std::future<void>& worker : workers) worker.get();
}

// Two of three hosts go, one after the other, so a piece with only its first two copies is lost.
TEST(ElasticLoss, AcknowledgedAsynchronousPushesSurviveOneHostAfterAnother) {
  ElasticRun job({.daemons = 3});
  std::vector<Key> keys;
  keys.reserve(12);
  for (int key = 0; key < 12; ++key) keys.emplace_back(key);
  std::vector<int64_t> ids(500);
  std::iota(ids.begin(), ids.end(), 0);
  const Floats zeros(2000), ones(2000, 1), rows(ids.size(), -1);
  const std::array workers = {&job.Connect(0), &job.Connect(1), &job.Connect(2)};
  for (Client* kv : workers) {
    ASSERT_OK(kv->Init(keys, std::vector<ConstTensorView>(12, zeros), {.mode = Mode::kAsync}));
    ASSERT_OK(kv->InitTable("rows", 1, {.optimizer = Sgd{1}, .mode = Mode::kAsync}));
  }
  int pushes = 0;
  const auto push = [&](Client& kv) {
    ++pushes;
    return std::array{kv.Push(keys, std::vector<ConstTensorView>(12, ones)),
                      kv.PushRows("rows", ids, rows)};
  };
  const auto expect_all_pushes = [&](const std::array<Future<>, 2>& latest) {
    for (const Future<>& future : latest) EXPECT_OK(future);
    for (const Key& key : keys) EXPECT_TRUE(AllEqual(workers[0]->Pull(key).Wait().value(), pushes));
    EXPECT_TRUE(AllEqual(workers[0]->PullRows("rows", ids).Wait().value(), pushes));
  };
  for (const int host : {2, 1}) {
    expect_all_pushes(push(*workers[host]));
    job.cluster().daemon(host).Signal(SIGKILL);
    expect_all_pushes(push(*workers[0]));
  }

  // A frozen daemon has not applied the last push when it is replaced, and a running one may have.
  job.cluster().Start(1);
  for (const bool frozen : {true, false}) {
    for (int i = 0; i < 2; ++i) expect_all_pushes(push(*workers[1]));  // Through shared memory.
    if (frozen) job.cluster().daemon(1).Signal(SIGSTOP);
    const std::array in_doubt = push(*workers[1]);
    job.cluster().Start(1);
    expect_all_pushes(in_doubt);
  }
}

TEST(ElasticLoss, OfEverythingGoesOnFromThePeriodicCheckpoint) {
  const std::string data = testing::TempDir() + "elastic_data";
  std::filesystem::remove_all(data);
  std::filesystem::create_directories(data);
  ElasticRun job({.flags = {"--data-dir", data}}, {.checkpoint = "run", .every = 4});
  Gate gate(10);
  std::future<Trained> worker = job.Start(0, {.shares_state = true, .before_commit = gate.Hook()});
  ASSERT_TRUE(gate.Reached());
  job.cluster().Start(0);
  gate.Open();
  const Trained trained = worker.get();
  EXPECT_THAT(trained.committed, ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 8, 9, 10, 11, 12, 13));
  EXPECT_EQ(trained.samples, 100);
  job.ExpectUndisturbed(trained);

  job.cluster().Start(0);
  const Trained afterwards = job.Start(0, {.shares_state = true}).get();
  EXPECT_THAT(afterwards.committed, IsEmpty());
  EXPECT_EQ(afterwards.weights, trained.weights);
  std::filesystem::remove_all(data);
}

TEST(ElasticLoss, OfTheCoordinatorIsNamed) {
  ElasticRun job({.daemons = 2});
  const std::string coordinator = job.cluster().Status(1).coordinator();
  Client& kv = job.Connect(1);
  const auto steps = kv.Steps("train", kEndless).value();
  job.cluster().daemon(0).Signal(SIGKILL);
  absl::Status status;
  EXPECT_TRUE(Eventually([&] {
    absl::StatusOr<std::optional<Step>> step = steps->Next();
    status = step.ok() ? (*step)->Commit().status() : step.status();
    return !status.ok();
  }));
  EXPECT_FAILS(status, kUnavailable, "coordinator", coordinator);
  EXPECT_FAILS(kv.Close(), kUnavailable, "coordinator");
}

}  // namespace
}  // namespace gradkv
