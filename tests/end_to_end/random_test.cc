// Random calls against a naive model, with tiny chunks.

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/end_to_end/checks.h"
#include "tests/end_to_end/cluster.h"
#include "tests/end_to_end/script.h"
#include "tests/end_to_end/values.h"

namespace gradkv {
namespace {

// The bits of each result that all ranks get, by step and operation.
using Results = std::map<std::string, std::string>;

// One worker's way through a script.
class Player {
 public:
  Player(Client& kv, uint32_t seed) : kv_(kv), random_(seed) {}

  Results Play(const std::vector<ScriptStep>& script) {
    for (size_t step = 0; step < script.size() && !testing::Test::HasFailure(); ++step) {
      std::vector<size_t> order(script[step].size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::shuffle(order, random_);
      std::vector<Check> checks(order.size());
      for (const size_t i : order) checks[i] = Start(script[step][i]);
      for (const size_t i : order) {
        const Operation& op = script[step][i];
        label_ = absl::StrCat("step ", step, ", kind ", op.kind, " on ", op.name, ", ",
                              op.rule.ToString());
        SCOPED_TRACE(label_);
        checks[i]();
      }
    }
    return results_;
  }

 private:
  using Check = std::function<void()>;

  // Ordinary memory, or the end of an Empty() tensor.
  Tensor NewTensor(const TensorSpec& spec) {
    if (random_() % 2 == 0) return Tensor(spec);
    const size_t skipped = random_() % 3;
    const auto elements = static_cast<int64_t>(skipped + spec.elements());
    const Tensor whole = kv_.Empty({elements}, spec.dtype).value();
    return {spec, whole.buffer().Slice(skipped * ElementSize(spec.dtype), spec.bytes())};
  }

  Check Start(const Operation& op) {
    const Operation::Input& input = op.inputs[kv_.rank()];
    const Tensor x = NewTensor(input.spec);
    Assign(x, input.numbers);
    const Tensor out = random_() % 2 == 0 ? x : NewTensor(input.spec);
    const RootOptions rooted{.root = op.root, .name = op.name};
    switch (op.kind) {
      case Operation::kInit:
        EXPECT_OK(kv_.Init(op.name, x, {.reduce = op.rule.reduce, .optimizer = op.rule.optimizer}));
        return Filling(op, kv_.Pull(op.name, out), out);
      case Operation::kPushThenPull: {
        const Check pushed = Succeeding(kv_.Push(op.name, x, {.weight = input.weight}), x);
        const Tensor apart = NewTensor(input.spec);
        const Check pulled = Filling(op, kv_.Pull(op.name, apart), apart);
        return [=] { pushed(), pulled(); };
      }
      case Operation::kPushPull:
        return Filling(op, kv_.PushPull(op.name, x, out, {.weight = input.weight}), out, x);
      case Operation::kPull:
        return Returning(op, kv_.Pull(op.name), input.spec);
      case Operation::kDelete:
        return Succeeding(kv_.Delete(op.name));
      case Operation::kAllReduce:
        return Filling(op, kv_.AllReduce(op.name, x, {op.rule.reduce, input.weight}), x);
      case Operation::kBarrier:
        return Succeeding(kv_.Barrier({.name = op.name}));
      case Operation::kBroadcast:
        return Returning(op, kv_.Broadcast(x, rooted), op.inputs[op.root].spec, x);
      case Operation::kGather:
        return Gathering(op, kv_.Gather(x, rooted), x);
    }
    return nullptr;
  }

  // Each check keeps the tensor that its call has on loan.
  static Check Succeeding(const Future<>& future, const Tensor& lent = {}) {
    return [future, lent] { EXPECT_OK(future); };
  }

  Check Filling(const Operation& op, const Future<>& future, const Tensor& out,
                const Tensor& lent = {}) {
    return [this, &op, future, out, lent] {
      ASSERT_OK(future);
      Compare(op, out);
    };
  }

  Check Returning(const Operation& op, const Future<Tensor>& future, const TensorSpec& spec,
                  const Tensor& lent = {}) {
    return [this, &op, future, spec, lent] {
      ASSERT_OK(future);
      ASSERT_EQ(future.Wait()->spec().ToString(), spec.ToString());
      Compare(op, *future.Wait());
    };
  }

  Check Gathering(const Operation& op, const Future<std::vector<Tensor>>& future,
                  const Tensor& lent) {
    return [this, &op, future, lent] {
      ASSERT_OK(future);
      const std::vector<Tensor> tensors = *future.Wait();
      ASSERT_EQ(tensors.size(), kv_.rank() == op.root ? op.inputs.size() : 0);
      for (size_t rank = 0; rank < tensors.size(); ++rank) {
        EXPECT_EQ(tensors[rank].spec().ToString(), op.inputs[rank].spec.ToString());
        EXPECT_EQ(NumbersOf(tensors[rank]), op.inputs[rank].numbers) << "from rank " << rank;
      }
    };
  }

  void Compare(const Operation& op, const Tensor& result) {
    const Numbers numbers = NumbersOf(result);
    for (size_t i = 0; i < numbers.size(); ++i) {
      ASSERT_NEAR(numbers[i], op.expected[i], op.tolerance)
          << "element " << i << " of " << result.spec().ToString();
    }
    results_[label_] = BitsOf(result);
  }

  Client& kv_;
  std::mt19937 random_;
  std::string label_;
  Results results_;
};

struct Layout {
  std::string name;
  ClusterOptions cluster;
  Job job;
};

void PrintTo(const Layout& layout, std::ostream* out) { *out << layout.name; }

class RandomCalls : public testing::TestWithParam<Layout> {};

// The second run has the same calls, but in other orders and from other kinds of memory.
TEST_P(RandomCalls, MatchTheModelWithTheSameBitsOnEveryRankAndRun) {
  const Cluster cluster(GetParam().cluster);
  const Job& job = GetParam().job;
  const auto world = static_cast<int>(job.hosts.size());
  const uint32_t seed = GTEST_FLAG_GET(random_seed) + 100 * GetParam().cluster.daemons + world;
  const std::vector<ScriptStep> script = RandomScript(seed, world, /*steps=*/20);
  std::vector<Results> results(size_t{2} * world);
  for (const int first : {0, world}) {
    cluster.Run(job, [&](Client& kv) {
      results[first + kv.rank()] = Player(kv, first + kv.rank()).Play(script);
    });
    ASSERT_FALSE(HasFailure()) << "with seed " << seed;
  }
  ASSERT_GT(results[0].size(), script.size());
  for (const Results& other : results) {
    for (const auto& [label, bits] : results[0]) ASSERT_TRUE(other.at(label) == bits) << label;
  }
  EXPECT_TRUE(cluster.BecomesEmpty());
}

Words Chunks(int bytes) { return {"--chunk-size", absl::StrCat(bytes)}; }
Words Trees(const std::string& file) { return {"--topology", "examples/topologies/" + file}; }
Words Nic(const std::string& speed) { return {"--nic-speed", speed}; }

INSTANTIATE_TEST_SUITE_P(
    , RandomCalls,
    testing::Values(
        Layout{"OneWorker", {1, Chunks(8)}, {.hosts = {0}}},
        Layout{"OneDaemon", {1, Chunks(24)}, {.hosts = {0, 0, 0}, .over_tcp = {1}}},
        Layout{"TwoDaemons", {2, Chunks(40)}, {.hosts = {1, 0, 1, 1}, .over_tcp = {0}}},
        Layout{"ThreeDaemons", {3, Chunks(64)}, {.hosts = {2, 0, 1, 0, 2, 0}, .over_tcp = {2, 3}}},
        Layout{"FourDaemonsOfUnequalSpeed",
               {4, Chunks(128), {Nic("100mbit"), Nic("400mbit"), Nic("1gbit")}},
               {.hosts = {0, 1, 2, 3, 1}, .over_tcp = {4}}},
        Layout{"CoordinatorAsHelper", {4, Chunks(128)}, {.hosts = {3, 1, 2, 1}}},
        Layout{"TreesOnOneDaemon",
               {1, Chunks(256), {Trees("dgx1_v100.txt")}},
               {.hosts = {0, 0, 0, 0, 0, 0, 0, 0}, .over_tcp = {5}}},
        Layout{"TreesOnTwoDaemonsOfThree",
               {3, Chunks(256), {Trees("four_gpus.txt"), Trees("dgx1_v100.txt")}},
               {.hosts = {0, 1, 0, 1, 0, 2, 1, 0}, .over_tcp = {1}}}),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace gradkv
