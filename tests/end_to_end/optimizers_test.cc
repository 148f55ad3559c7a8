// Optimizers in the store, changing them, and groups.

#include <cmath>
#include <latch>

#include "tests/end_to_end/checks.h"
#include "tests/end_to_end/cluster.h"
#include "tests/end_to_end/values.h"

namespace gradkv {
namespace {

class Optimizers : public testing::Test {
 protected:
  const Cluster cluster_{{.daemons = 2}};
  const Job job_{.hosts = {1, 0, 1}, .over_tcp = {2}};
};

// The value after a round in which every worker pushes `gradient`.
double Step(Client& kv, const Key& key, double gradient, DType dtype = DType::kFloat32) {
  const Tensor x = Filled({dtype, {5000}}, gradient);
  EXPECT_OK(kv.PushPull(key, x, x));
  const double first = NumbersOf(x)[0];
  EXPECT_TRUE(AllEqual(x, first));
  return first;
}

TEST_F(Optimizers, EachKindGetsItsArguments) {
  // From 1, with the gradients 2 and then -1.
  const double second_adam = (0.5 * 1 - 0.5) / 0.75 / std::sqrt((0.75 * 1 + 0.25) / 0.4375);
  const std::vector<std::pair<Optimizer, double>> cases = {
      {Sgd{.lr = 0.1, .momentum = 0.5, .nesterov = true}, 1 - 0.3 + 0.1},
      {Sgd{.lr = 0.1, .grad_scale = 4, .clip_value = 5}, 1 - 0.5 + 0.4},
      {Adam{.lr = 0.1, .betas = {0.5, 0.75}}, 0.9 - 0.1 * second_adam},
      {AdamW{.lr = 0.1, .betas = {0.5, 0.75}, .weight_decay = 1}, 0.8 * 0.9 - 0.1 * second_adam},
      {Adagrad{.lr = 0.1, .lr_decay = 1, .initial_accumulator_value = 12},
       1 - 0.05 + 0.05 / std::sqrt(17)}};
  cluster_.Run(job_, [&](Client& kv) {
    for (const auto& [optimizer, expected] : cases) {
      const Key key = optimizer.ToString();
      ASSERT_OK(kv.Init(key, Floats(5000, 1), {Reduce::kMean, optimizer}));
      Step(kv, key, 2);
      EXPECT_NEAR(Step(kv, key, -1), expected, 1e-6) << key.name;
    }
  });
}

TEST_F(Optimizers, StepsTooSmallForHalfPrecisionAddUp) {
  cluster_.Run(job_, [](Client& kv) {
    ASSERT_OK(kv.Init("w", Filled({DType::kBFloat16, {5000}}, 512), {Reduce::kMean, Sgd{0.25}}));
    EXPECT_EQ(Step(kv, "w", 1, DType::kBFloat16), 512);
    for (int round = 2; round < 8; ++round) Step(kv, "w", 1, DType::kBFloat16);
    EXPECT_EQ(Step(kv, "w", 1, DType::kBFloat16), 510);
  });
}

TEST_F(Optimizers, ANewOneAppliesFromTheNextPushAndKeepsTheState) {
  cluster_.Run(job_, [](Client& kv) {
    const Floats ones(5000, 1);
    ASSERT_OK(kv.Init("w", Floats(5000, 0), {Reduce::kMean, Sgd{.lr = 1, .momentum = 0.5}}));
    kv.Push("w", ones);
    const Sgd faster{.lr = 10, .momentum = 0.5};
    kv.SetOptimizer("w", faster);
    EXPECT_EQ(Step(kv, "w", 1), -1 - 10 * 1.5);
    EXPECT_EQ(kv.Keys().value().at(0).rule.optimizer, Optimizer(faster));
  });
}

TEST_F(Optimizers, AListWithABadKeyChangesNone) {
  cluster_.Run(job_, [](Client& kv) {
    ASSERT_OK(kv.Init("w", Floats(5000, 0), {Reduce::kMean, Sgd{1}}));
    ASSERT_OK(kv.Init("count", std::vector<int32_t>(1)));
    EXPECT_FAILS(kv.SetOptimizer({"w", "v"}, Sgd{2}), kNotFound, "\"v\"");
    EXPECT_FAILS(kv.SetOptimizer({"w", "count"}, Sgd{2}), kInvalidArgument, "\"count\"", "int32");
    EXPECT_FAILS(kv.SetOptimizer("w", Adam{.lr = -1}), kInvalidArgument, "lr");
    EXPECT_EQ(Step(kv, "w", 1), -1);
  });
}

TEST_F(Optimizers, WorkersThatDisagreeEndTheJob) {
  for (const int odd_rank : {1, 2}) {  // Alone on its host, and not.
    std::latch ready(3);
    cluster_.RunFailing(job_, [&](Client& kv) {
      ASSERT_OK(kv.Init("w", Floats(5000, 0), {.optimizer = Sgd{1}}));
      ASSERT_OK(kv.SetOptimizer("w", Sgd{kv.rank() == odd_rank ? 0.25 : 0.5}));
      ready.arrive_and_wait();
      EXPECT_FAILS(kv.Push("w", Floats(5000, 1)), kAborted, "\"w\"", "lr=0.25", "lr=0.5");
    });
  }
}

TEST_F(Optimizers, AGroupIsClippedAndSkippedAsOne) {
  cluster_.Run(job_, [](Client& kv) {
    Floats a(90'000, 0);
    Floats b(1, 0);
    const Group group{.name = "all", .max_norm = 50, .skip_nonfinite = true};
    ASSERT_OK(kv.Init({"a", "b"}, {a, b},
                      {.reduce = Reduce::kMean, .optimizer = Sgd{1}, .group = group}));
    EXPECT_EQ(kv.Keys().value().at(0).rule.group->size, 2);
    EXPECT_FALSE(kv.LastUpdate("a"));

    const Floats ones(a.size(), 1);
    ASSERT_OK(kv.PushPull({"a", "b"}, {ones, Floats{400}}, {a, b}));
    EXPECT_NEAR(kv.LastUpdate("a").value().grad_norm, 500, 1e-3);
    EXPECT_FALSE(kv.LastUpdate("b").value().skipped);
    EXPECT_NEAR(a.back(), -0.1, 1e-6);
    EXPECT_NEAR(b[0], -40, 1e-4);

    // One by one, with other calls on the first key in between.
    const Floats before = a;
    const Future<> first = kv.Push("a", ones);
    ASSERT_OK(kv.SetOptimizer("a", Sgd{2}));
    const Future<> pulled = kv.Pull("a", a);
    EXPECT_FALSE(first.Ready());
    ASSERT_OK(kv.Push("b", Floats{kv.rank() == 1 ? INFINITY : 1}));
    ASSERT_OK(first);
    ASSERT_OK(pulled);
    EXPECT_TRUE(kv.LastUpdate("a").value().skipped);
    EXPECT_TRUE(a == before);

    ASSERT_OK(kv.PushPull({"b", "a"}, {Floats{400}, ones}, {b, a}));
    EXPECT_FALSE(kv.LastUpdate("a").value().skipped);
    EXPECT_NEAR(a.back(), -0.3, 1e-6);
  });
}

TEST_F(Optimizers, ARuleThatMakesNoSenseIsRefused) {
  cluster_.Run(job_, [](Client& kv) {
    const Floats x(3);
    std::vector<int32_t> integers(3);
    EXPECT_FAILS(kv.Init("w", x, {.group = Group{"g"}}), kInvalidArgument, "needs an optimizer");
    EXPECT_FAILS(kv.Init("w", x, {.optimizer = Sgd{1}, .group = Group{"caf\xE9"}}),
                 kInvalidArgument, "group", "UTF-8");
    EXPECT_FAILS(kv.Init("w", x, {.staleness = 1}), kInvalidArgument, "async");
    EXPECT_FAILS(kv.AllReduce("x", integers, {.compression = {Codec::kInt8}}), kInvalidArgument,
                 "\"x\"", "int32");
    EXPECT_TRUE(kv.Keys().value().empty());
  });
}

}  // namespace
}  // namespace gradkv
