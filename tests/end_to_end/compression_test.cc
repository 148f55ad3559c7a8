// Codecs between hosts.

#include <cmath>
#include <random>

#include "tests/end_to_end/checks.h"
#include "tests/end_to_end/cluster.h"
#include "tests/end_to_end/values.h"

namespace gradkv {
namespace {

constexpr int kCodedElements = 20'001;
constexpr int kRounds = 24;

Floats GradientOf(int rank) {
  std::mt19937 random(rank);
  std::uniform_real_distribution<float> uniform(-0.25, 0.25);
  Floats gradient(kCodedElements);
  for (float& element : gradient) element = uniform(random);
  return gradient;
}

void ExpectSameOnAllRanks(Client& kv, const Floats& x) {
  const std::vector<Tensor> all = kv.Gather(x).Wait().value();
  for (const Tensor& other : all) EXPECT_TRUE(BitsOf(other) == BitsOf(x));
}

// Relative to the sum of the ranks' gradients.
double ErrorOf(const Floats& x, double scale, int world) {
  Numbers sum(kCodedElements);
  for (int rank = 0; rank < world; ++rank) {
    const Floats gradient = GradientOf(rank);
    for (int i = 0; i < kCodedElements; ++i) sum[i] += gradient[i];
  }
  double error = 0;
  double size = 0;
  for (int i = 0; i < kCodedElements; ++i) {
    error += std::pow(x[i] * scale - sum[i], 2);
    size += sum[i] * sum[i];
  }
  return std::sqrt(error / size);
}

// With error feedback, many rounds of one gradient come closer to it than a single round does.
void CheckCodec(Client& kv, const Compression& compression) {
  SCOPED_TRACE(compression.ToString());
  const std::string name = compression.ToString();
  const int world = kv.world_size();
  const Floats gradient = GradientOf(kv.rank());
  Floats w(kCodedElements);
  Floats total(kCodedElements);
  ASSERT_OK(kv.Init(name, w, {.optimizer = Sgd{1}, .compression = compression}));
  double first_error = 0;
  for (int round = 1; round <= kRounds; ++round) {
    Floats x = gradient;
    const Future<> pushed = kv.PushPull(name, gradient, w, {.priority = round % 2});
    ASSERT_OK(kv.AllReduce(name, x, {.priority = round % 3, .compression = compression}));
    ASSERT_OK(pushed);
    for (int i = 0; i < kCodedElements; ++i) total[i] += x[i];
    if (round == 1) first_error = ErrorOf(x, 1, world);
  }
  EXPECT_GT(first_error, 1e-5);
  EXPECT_LT(ErrorOf(total, 1.0 / kRounds, world), first_error / 2);
  EXPECT_LT(ErrorOf(w, -1.0 / kRounds, world), first_error / 2);
  ExpectSameOnAllRanks(kv, total);
  ExpectSameOnAllRanks(kv, w);
}

TEST(Codecs, EveryCodecFeedsItsErrorBackAndGivesAllReplicasTheSameBits) {
  const Cluster cluster({.daemons = 4, .flags = {"--chunk-size", "16384"}});
  for (const std::vector<int>& hosts : {std::vector{1, 1}, {0, 1, 0}, {2, 0, 1, 2}}) {
    cluster.Run({.hosts = hosts}, [&](Client& kv) {
      for (const Codec codec :
           {Codec::kFloat16, Codec::kBFloat16, Codec::kInt8, Codec::kTwoBit, Codec::kOneBit}) {
        CheckCodec(kv, {codec});
      }
      CheckCodec(kv, {.codec = Codec::kTopK, .ratio = 0.25});
      if (hosts.size() == 4) {
        EXPECT_GT(cluster.JobOn(3).bytes_received(), 0) << "the fourth daemon did not help";
      }
      ASSERT_OK(kv.Barrier());
    });
  }
}

TEST(Codecs, LeavesInitAloneAndShrinksTheTrafficBothWays) {
  const Cluster cluster({.daemons = 2, .flags = {"--chunk-size", "8192"}});
  cluster.Run({.hosts = {0, 1}}, [&](Client& kv) {
    Floats x = GradientOf(0);
    ASSERT_OK(kv.Init("w", x, {.compression = {Codec::kInt8}}));
    EXPECT_TRUE(BitsOf(kv.Pull("w").Wait().value()) == BitsOf(x));
    ASSERT_OK(kv.Barrier());
    const uint64_t before = cluster.JobOn(kv.rank()).bytes_received();
    ASSERT_OK(kv.Barrier());
    ASSERT_OK(kv.PushPull("w", x, x));
    EXPECT_NEAR(cluster.JobOn(kv.rank()).bytes_received() - before, kCodedElements,
                kCodedElements / 10.0);
    ASSERT_OK(kv.Barrier());
  });
}

}  // namespace
}  // namespace gradkv
