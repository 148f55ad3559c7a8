// What a round computes, and which daemon computes it.

#include <cmath>
#include <limits>
#include <numeric>

#include "tests/end_to_end/checks.h"
#include "tests/end_to_end/cluster.h"
#include "tests/end_to_end/values.h"

namespace gradkv {
namespace {

// Runs `work` with three ranks on one host, on two, and on three.
void OnEachLayout(const std::function<void(Client&)>& work) {
  const Cluster cluster({.daemons = 3});
  for (const std::vector<int>& hosts : {std::vector{0, 0, 0}, {1, 0, 1}, {2, 0, 1}}) {
    cluster.Run({.hosts = hosts}, work);
  }
}

double Reduced(Client& kv, DType dtype, double mine, const AllReduceOptions& options = {}) {
  const Tensor x = Filled({dtype, {5000}}, mine);
  EXPECT_OK(kv.AllReduce("x", x, options));
  const double first = NumbersOf(x)[0];
  EXPECT_TRUE(AllEqual(x, first));
  return first;
}

TEST(Numbers, AMeanIsWeighted) {
  OnEachLayout([](Client& kv) {
    const Numbers weights = {128, 16, 16};
    EXPECT_NEAR(Reduced(kv, DType::kFloat64, 10 * kv.rank(), {Reduce::kMean, weights[kv.rank()]}),
                (16 * 10 + 16 * 20) / 160.0, 1e-12);
  });
}

TEST(Numbers, DataWithWeightZeroIsNeverRead) {
  OnEachLayout([](Client& kv) {
    const bool idle = kv.rank() == 1;
    const double mine = idle ? NAN : 2;
    EXPECT_EQ(Reduced(kv, DType::kFloat32, mine, {Reduce::kSum, idle ? 0.0 : 5}), 4);
    EXPECT_EQ(Reduced(kv, DType::kFloat32, mine, {Reduce::kMean, idle ? 0.0 : 5}), 2);

    const Floats twos(kLarge, 2);
    ASSERT_OK(kv.Init("w", twos));
    const ConstTensorView nothing(nullptr, {DType::kFloat32, {kLarge}});
    ASSERT_OK(idle ? kv.Push("w", nothing, {.weight = 0}) : kv.Push("w", twos));
    EXPECT_TRUE(AllEqual(kv.Pull("w").Wait().value(), 4));
  });
}

TEST(Numbers, ATotalWeightOfZeroSkipsTheUpdate) {
  OnEachLayout([](Client& kv) {
    EXPECT_EQ(Reduced(kv, DType::kFloat32, NAN, {Reduce::kMean, 0}), 0);
    ASSERT_OK(kv.Init("replaced", Floats(kLarge, 7)));
    ASSERT_OK(kv.Init("trained", Floats(kLarge, 7), {Reduce::kMean, Sgd{1}}));
    for (const char* key : {"replaced", "trained"}) {
      Floats x(kLarge, NAN);
      ASSERT_OK(kv.PushPull(key, x, x, {.weight = 0}));
      EXPECT_TRUE(AllEqual(x, 7));
      EXPECT_TRUE(AllEqual(kv.Pull(key).Wait().value(), 7));
    }
  });
}

TEST(Numbers, AHalfPrecisionMeanNeitherOverflowsNorUnderflows) {
  OnEachLayout([](Client& kv) {
    const double smallest = std::ldexp(1, -24);
    EXPECT_EQ(Reduced(kv, DType::kFloat16, 60000, {Reduce::kMean, 1e9}), 60000);
    EXPECT_EQ(Reduced(kv, DType::kFloat16, smallest, {Reduce::kMean, 1e-9}), smallest);
    const double huge = std::ldexp(1, 127);
    EXPECT_EQ(Reduced(kv, DType::kBFloat16, huge, {Reduce::kMean, 1e9}), huge);
  });
}

TEST(Numbers, HalfPrecisionIsAddedInFloat32) {
  const Cluster cluster({.daemons = 3});
  for (const std::vector<int>& hosts : {std::vector{0, 0, 0}, {0, 1, 2}}) {
    cluster.Run({.hosts = hosts}, [](Client& kv) {
      EXPECT_EQ(Reduced(kv, DType::kFloat16, kv.rank() == 2 ? -60000 : 60000), 60000);
      EXPECT_EQ(Reduced(kv, DType::kBFloat16, kv.rank() == 0 ? 256 : 1), 258);
    });
  }
}

TEST(Numbers, IntegersAreExactAndWrapAround) {
  OnEachLayout([](Client& kv) {
    std::vector<int64_t> wide = {(int64_t{1} << 60) + 1};
    std::vector<int32_t> narrow = {std::numeric_limits<int32_t>::max()};
    ASSERT_OK(kv.AllReduce("wide", wide));
    ASSERT_OK(kv.AllReduce("narrow", narrow));
    EXPECT_EQ(wide[0], 3 * ((int64_t{1} << 60) + 1));
    EXPECT_EQ(narrow[0], std::numeric_limits<int32_t>::max() - 2);
  });
}

TEST(Numbers, HostsAreAddedInOrderOfTheirLowestRank) {
  const Cluster cluster({.daemons = 3, .flags = {"--chunk-size", "1024"}});
  cluster.Run({.hosts = {2, 0, 1}}, [](Client& kv) {
    // The 1 is rounded away unless it is added last.
    EXPECT_EQ(Reduced(kv, DType::kFloat32, Numbers{1, 1e8, -1e8}[kv.rank()]), 0);
    EXPECT_EQ(Reduced(kv, DType::kFloat32, Numbers{1e8, 1, -1e8}[kv.rank()]), 0);
    EXPECT_EQ(Reduced(kv, DType::kFloat32, Numbers{1e8, -1e8, 1}[kv.rank()]), 1);
  });
}

TEST(Numbers, TensorsFarOverTheMessageLimitCrossTcp) {
  const Cluster cluster({.daemons = 2});
  cluster.Run({.hosts = {0, 1}, .over_tcp = {0, 1}}, [](Client& kv) {
    std::vector<int32_t> ramp(3'500'001);
    std::iota(ramp.begin(), ramp.end(), 0);
    std::vector<int32_t> doubled = ramp;
    for (int32_t& element : doubled) element *= 2;

    std::vector<int32_t> x = ramp;
    ASSERT_OK(kv.Init("w", x));
    const Future<> pushed = kv.Push("w", x);
    std::ranges::fill(x, -1);  // The push has its own copy.
    ASSERT_OK(kv.Pull("w", x));
    EXPECT_TRUE(x == doubled);

    x = ramp;
    ASSERT_OK(kv.AllReduce("x", x));
    EXPECT_TRUE(x == doubled);
    EXPECT_TRUE(BitsOf(kv.Broadcast(ramp, {.root = 1}).Wait().value()) == BitsOf(ramp));
    const std::vector<Tensor> all = kv.Gather(kv.rank() == 0 ? ramp : doubled).Wait().value();
    if (kv.rank() == 0) {
      EXPECT_TRUE(BitsOf(all.at(1)) == BitsOf(doubled));
    }
  });
}

// How many times its own size each daemon receives of one all-reduced tensor.
Numbers TensorsReceived(const ClusterOptions& options, const std::vector<int>& hosts) {
  ClusterOptions fine = options;
  fine.flags = {"--chunk-size", "8192"};
  const Cluster cluster(fine);
  Numbers received;
  cluster.Run({.hosts = hosts}, [&](Client& kv) {
    Floats x(kLarge, 1);
    ASSERT_OK(kv.AllReduce("x", x));
    EXPECT_TRUE(AllEqual(x, kv.world_size()));
    ASSERT_OK(kv.Barrier());
    for (int host = 0; kv.rank() == 0 && host < options.daemons; ++host) {
      received.push_back(static_cast<double>(cluster.JobOn(host).bytes_received()) / (4 * kLarge));
    }
    ASSERT_OK(kv.Barrier());
  });
  return received;
}

void ExpectNear(const Numbers& actual, const Numbers& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_NEAR(actual[i], expected[i], 0.06) << i;
}

// Among n hosts, one that owns the share s receives 1 + (n - 2)·s tensors, and a helper n·s.
TEST(Traffic, DoesNotGrowWithAHostsWorkers) {
  ExpectNear(TensorsReceived({.daemons = 3}, {0, 1, 2, 0, 0, 1}), Numbers(3, 4.0 / 3));
}

TEST(Traffic, AHelperTakesItsPartOfTheSums) {
  ExpectNear(TensorsReceived({.daemons = 4}, {0, 1, 2}), Numbers(4, 1.2));
}

TEST(Traffic, TwoHostsNeedNoHelper) {
  ExpectNear(TensorsReceived({.daemons = 3}, {0, 1}), {1, 1, 0});
}

TEST(Traffic, ASlowHostOwnsNothing) {
  const Words fast = {"--nic-speed", "400mbit"};
  ExpectNear(
      TensorsReceived({.daemons = 4, .own_flags = {fast, {"--nic-speed", "100mbit"}, fast, fast}},
                      {0, 1, 2, 3}),
      {5.0 / 3, 1, 5.0 / 3, 5.0 / 3});
}

}  // namespace
}  // namespace gradkv
