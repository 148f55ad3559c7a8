// The checks that MXNet makes of its own store.

#include <utility>

#include "tests/end_to_end/checks.h"
#include "tests/end_to_end/cluster.h"
#include "tests/end_to_end/values.h"

namespace gradkv {
namespace {

// Each update adds twice the sum of the pushes.
void CheckSums(Client& kv, const TensorSpec& spec, Mode mode) {
  const int world = kv.world_size();
  ASSERT_OK(kv.Init("w", Filled(spec, 1), {.optimizer = Sgd{.lr = 2}, .mode = mode}));
  const Tensor gradient = Filled(spec, -(kv.rank() + 1));
  for (int round = 1; round <= 3; ++round) {
    const Future<> pushed = kv.Push("w", gradient);
    if (mode == Mode::kAsync) {
      ASSERT_OK(pushed);
      ASSERT_OK(kv.Barrier());
    }
    const Tensor value = kv.Pull("w").Wait().value();
    EXPECT_EQ(value.spec().shape, spec.shape);
    EXPECT_TRUE(AllEqual(value, 1 + round * world * (world + 1)));
    ASSERT_OK(kv.Barrier());
  }
  ASSERT_OK(kv.Delete("w"));
}

// Ranks below `hosts` are on different hosts, and the others push zeros.
void CheckTwoBits(Client& kv, const TensorSpec& spec, int hosts) {
  ASSERT_OK(kv.Init("w", Filled(spec, 1),
                    {.optimizer = Sgd{.lr = 2}, .compression = {Codec::kTwoBit, 0.5}}));
  double expected = 1;
  for (const auto& [pushed, sent] : {std::pair{0.4, 0.0}, {0.1, 0.5}, {0.2, 0.0}, {0.3, 0.5}}) {
    const Tensor x = Filled(spec, kv.rank() < hosts ? -pushed : 0);
    ASSERT_OK(kv.PushPull("w", x, x));
    expected += 2 * sent * hosts;
    EXPECT_TRUE(AllEqual(x, expected)) << "after " << pushed;
  }
  ASSERT_OK(kv.Delete("w"));
}

void CheckAll(const Cluster& cluster, int hosts, int workers) {
  SCOPED_TRACE(testing::Message() << workers << " workers on " << hosts << " hosts");
  Job job;
  for (int rank = 0; rank < workers; ++rank) job.hosts.push_back((rank + 1) % hosts);
  cluster.Run(job, [&](Client& kv) {
    for (const Shape& shape : {Shape{2, 3}, Shape{1200, 1200}}) {
      const TensorSpec spec{DType::kFloat32, shape};
      CheckSums(kv, spec, Mode::kSync);
      CheckSums(kv, spec, Mode::kAsync);
      CheckTwoBits(kv, spec, hosts);
    }
  });
}

TEST(MxnetsChecks, PassOnOneToFourHosts) {
  const Cluster cluster({.daemons = 4});
  for (int hosts = 1; hosts <= 4; ++hosts) CheckAll(cluster, hosts, hosts + 1);
}

// This machine's plan has several trees, among which a large tensor is split.
TEST(MxnetsChecks, PassThroughSplitTrees) {
  const Cluster cluster(
      {.daemons = 3, .flags = {"--topology", "examples/topologies/four_gpus.txt"}});
  EXPECT_NE(cluster.Status(0).local_reduce().find("trees"), std::string::npos);
  for (int hosts = 1; hosts <= 3; ++hosts) CheckAll(cluster, hosts, 3 * hosts + 1);
}

}  // namespace
}  // namespace gradkv
