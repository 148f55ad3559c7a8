// Keys, lists of keys, and calls that fail alone.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <string>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "tests/end_to_end/checks.h"
#include "tests/end_to_end/cluster.h"
#include "tests/end_to_end/values.h"

namespace gradkv {
namespace {

class Keys : public testing::Test {
 protected:
  const Cluster cluster_{{.daemons = 2}};
  const Job job_{.hosts = {1, 0, 1}, .over_tcp = {2}};
};

TEST_F(Keys, RankZerosValueWinsEvenIfItComesLast) {
  std::atomic<int> calling = 0;
  cluster_.Run(job_, [&](Client& kv) {
    if (kv.rank() == 0) {
      ASSERT_TRUE(Eventually([&] { return calling == 2; }));
    }
    ++calling;
    ASSERT_OK(kv.Init("w", Floats(kLarge, static_cast<float>(10 + kv.rank()))));
    ASSERT_OK(kv.Init("w", Floats(kLarge, -1)));  // Only validates.
    EXPECT_TRUE(AllEqual(kv.Pull("w").Wait().value(), 10));
  });
}

TEST_F(Keys, RankZerosInitWaitsForNobodyAndOthersNeedNone) {
  cluster_.Run(job_, [](Client& kv) {
    Floats x(kLarge, 1);
    if (kv.rank() == 0) {
      ASSERT_OK(kv.Init("w", x));
    }
    ASSERT_OK(kv.Barrier());
    ASSERT_OK(kv.PushPull("w", x, x));
    EXPECT_TRUE(AllEqual(x, 3));
  });
}

TEST_F(Keys, AreListedByNameWithIntegersAsDecimals) {
  cluster_.Run(job_, [](Client& kv) {
    const Floats x = {1, 2};
    ASSERT_OK(kv.Init("größe", Filled({DType::kFloat16, {2, 3}}, 0), {Reduce::kMean, Sgd{0.5}}));
    ASSERT_OK(kv.Init(0, x));
    ASSERT_OK(kv.Push("0", x));
    const std::vector<KeyInfo> keys = kv.Keys().value();
    Words listed;
    listed.reserve(keys.size());
    for (const KeyInfo& key : keys) {
      listed.push_back(absl::StrCat(key.key, " ", key.tensor.ToString(), " ", key.rule.ToString(),
                                    " ", key.round));
    }
    EXPECT_EQ(listed, (Words{"0 float32[2] sum 1", "größe float16[2, 3] mean, Sgd(lr=0.5) 0"}));
  });
}

TEST_F(Keys, MayBeEmptyOrHaveNoDimensions) {
  cluster_.Run(job_, [](Client& kv) {
    for (const Shape& shape : {Shape{}, Shape{0}, Shape{3, 0, 2}}) {
      const Tensor x = kv.Empty(shape, DType::kFloat64).value();
      std::ranges::fill(x.values<double>(), 2);
      ASSERT_OK(kv.Init(shape.size(), x));
      ASSERT_OK(kv.PushPull(shape.size(), x, x));
      ASSERT_OK(kv.AllReduce("x", x));
      const Tensor value = kv.Pull(shape.size()).Wait().value();
      EXPECT_EQ(value.spec().shape, shape);
      EXPECT_EQ(NumbersOf(value), shape.empty() ? Numbers{6} : Numbers{});
      EXPECT_EQ(NumbersOf(x), shape.empty() ? Numbers{18} : Numbers{});
    }
  });
}

void CallWithoutFitting(Client& kv) {
  Floats x(kLarge, 1);
  Floats longer(kLarge + 1, 1);
  EXPECT_FAILS(kv.Push("v", x), kNotFound, "\"v\"");
  EXPECT_FAILS(kv.Pull("v"), kNotFound, "\"v\"");
  EXPECT_FAILS(kv.Delete("v"), kNotFound, "\"v\"");
  EXPECT_FAILS(kv.Push("w", longer), kInvalidArgument, "\"w\"", "[300000]", "[300001]");
  EXPECT_FAILS(kv.Push("w", Numbers(kLarge)), kInvalidArgument, "float32", "float64");
  EXPECT_FAILS(kv.Pull("w", longer), kInvalidArgument, "\"w\"", "[300001]");
  EXPECT_FAILS(kv.Pull("w", TensorView(x.data(), {2, kLarge / 2})), kInvalidArgument, "\"w\"");
  EXPECT_FAILS(kv.PushPull("w", x, longer), kInvalidArgument, "output");
  EXPECT_FAILS(kv.PushPull("w", x, TensorView(x.data() + 1, {kLarge})), kInvalidArgument, "apart");
  EXPECT_FAILS(kv.Init("w", longer), kInvalidArgument, "\"w\"", "[300001]");
  EXPECT_FAILS(kv.Init("w", x, {.reduce = Reduce::kMean}), kInvalidArgument, "mean");
  EXPECT_FAILS(kv.Push("w", x, {.weight = -1}), kInvalidArgument, "weight");
  EXPECT_FAILS(kv.Push("w", x, {.weight = NAN}), kInvalidArgument, "weight");
  EXPECT_TRUE(AllEqual(x, 1));
  EXPECT_TRUE(AllEqual(longer, 1));
}

void CallWithBadArguments(Client& kv) {
  Floats x(kLarge, 1);
  std::vector<int32_t> integers(4);
  const TensorView null(nullptr, {DType::kFloat32, {kLarge}});
  EXPECT_FAILS(kv.Init("caf\xE9", x), kInvalidArgument, "UTF-8", "caf\\xe9");
  EXPECT_FAILS(kv.Pull(std::string(5 << 20, 'k')), kInvalidArgument, "1024");
  EXPECT_FAILS(kv.Push("", x), kInvalidArgument, "name");
  EXPECT_FAILS(kv.Barrier({.name = "\xFF"}), kInvalidArgument, "UTF-8");
  EXPECT_FAILS(kv.Push("w", null), kInvalidArgument, "null");
  EXPECT_FAILS(kv.Pull("w", null), kInvalidArgument, "null");
  EXPECT_FAILS(kv.AllReduce("x", null, {.weight = 0}), kInvalidArgument, "null");
  EXPECT_FAILS(kv.Init("v", TensorView(x.data(), {-1})), kInvalidArgument, "negative");
  EXPECT_FAILS(kv.Empty({1 << 30, 1 << 30, 1 << 30}), kInvalidArgument, "limit");
  EXPECT_FAILS(kv.Push("w", x, {.timeout = absl::ZeroDuration()}), kInvalidArgument, "timeout");
  EXPECT_FAILS(kv.Barrier({.timeout = absl::Seconds(-1)}), kInvalidArgument, "timeout");
  EXPECT_FAILS(kv.Init("v", integers, {.reduce = Reduce::kMean}), kInvalidArgument, "int32");
  EXPECT_FAILS(kv.AllReduce("x", integers, {.reduce = Reduce::kMean}), kInvalidArgument, "int32");
  EXPECT_FAILS(kv.Broadcast(x, {.root = 3}), kInvalidArgument, "root");
  EXPECT_FAILS(kv.Gather(x, {.root = -1}), kInvalidArgument, "root");
}

TEST_F(Keys, ABadCallFailsAloneAndChangesNothing) {
  cluster_.Run(job_, [](Client& kv) {
    Floats x(kLarge, 1);
    ASSERT_OK(kv.Init("w", x));
    if (kv.rank() != 0) {
      CallWithoutFitting(kv);
      CallWithBadArguments(kv);
    }
    ASSERT_OK(kv.PushPull("w", x, x, {.timeout = absl::InfiniteDuration()}));
    ASSERT_OK(kv.AllReduce("x", x));
    ASSERT_OK(kv.Barrier());
    EXPECT_TRUE(AllEqual(x, 9));
    const std::vector<KeyInfo> keys = kv.Keys().value();
    ASSERT_EQ(keys.size(), 1);
    EXPECT_EQ(keys[0].round, 1);
  });
}

TEST_F(Keys, AListThatDoesNotFitSendsNothing) {
  cluster_.Run(job_, [](Client& kv) {
    Floats a(kLarge, 1);
    Floats b = {1, 1};
    ASSERT_OK(kv.Init({"a", "b"}, {a, b}));
    if (kv.rank() == 1) {
      const Floats wrong(kLarge, 100);
      EXPECT_FAILS(kv.Push({"a", "b"}, {wrong, wrong}), kInvalidArgument, "\"b\"");
      EXPECT_FAILS(kv.Push({"a", "c"}, {wrong, b}), kNotFound, "\"c\"");
      EXPECT_FAILS(kv.Push({"a", "a"}, {wrong, wrong}), kInvalidArgument, "twice");
      EXPECT_FAILS(kv.Push({"a", "b"}, {wrong}), kInvalidArgument, "2 keys");
      EXPECT_FAILS(kv.PushPull({"a", "b"}, {wrong, b}, {a}), kInvalidArgument, "2 keys");
      EXPECT_FAILS(kv.Delete({"a", "c"}), kNotFound, "\"c\"");
      EXPECT_OK(kv.Delete(std::vector<Key>()));
    }
    ASSERT_OK(kv.PushPull({"a", "b"}, {a, b}, {a, b}));
    EXPECT_TRUE(AllEqual(a, 3));
    EXPECT_TRUE(AllEqual(b, 3));
  });
}

TEST_F(Keys, ListsMayBeInAnotherOrderOnEveryRank) {
  cluster_.Run(job_, [](Client& kv) {
    constexpr int kKeys = 30;
    std::vector<Key> keys;
    std::vector<Floats> values;
    for (int i = 0; i < kKeys; ++i) {
      const int key = (kv.rank() == 1 ? kKeys - 1 - i : i + 7 * kv.rank()) % kKeys;
      keys.emplace_back(key);
      values.emplace_back(1 + 200 * key, key);
    }
    const std::vector<ConstTensorView> inputs(values.begin(), values.end());
    ASSERT_OK(kv.Init(keys, inputs, {.optimizer = Sgd{1}}));
    for (int round = 0; round < 4; ++round) kv.Push(keys, inputs);
    ASSERT_OK(kv.Pull(keys, std::vector<TensorView>(values.begin(), values.end())));
    for (int i = 0; i < kKeys; ++i) EXPECT_TRUE(AllEqual(values[i], -11 * std::stoi(keys[i].name)));
    ASSERT_OK(kv.Delete(keys));
    EXPECT_TRUE(kv.Keys().value().empty());
  });
}

TEST_F(Keys, PushCopiesItsInputAndWaitsForNoOtherWorker) {
  absl::Notification all_sent;
  cluster_.Run(job_, [&](Client& kv) {
    Floats x(kLarge, 1);
    ASSERT_OK(kv.Init({"a", "b"}, {x, x}));
    if (kv.rank() != 0) all_sent.WaitForNotification();
    const Future<> a = kv.Push("a", x);
    std::ranges::fill(x, 2);
    kv.Push("b", x);
    Floats first(kLarge);
    Floats second(kLarge);
    const Future<> pulls[] = {kv.Pull("a", first), kv.Pull("a", second), kv.Pull("b", x)};
    if (kv.rank() == 0) {
      EXPECT_OK(kv.Keys());  // The daemon has seen all of the above.
      EXPECT_FALSE(a.Ready() || pulls[0].Ready());
      all_sent.Notify();
    }
    for (const Future<>& pull : pulls) EXPECT_OK(pull);
    EXPECT_TRUE(AllEqual(first, 3));
    EXPECT_TRUE(AllEqual(second, 3));
    EXPECT_TRUE(AllEqual(x, 6));
  });
}

TEST_F(Keys, CallsThatNobodyWaitsForKeepTheirOrder) {
  cluster_.Run(job_, [](Client& kv) {
    std::vector<Floats> pulled(10, Floats(5000));
    ASSERT_OK(kv.Init("w", pulled[0]));
    for (size_t round = 0; round < pulled.size(); ++round) {
      kv.Push("w", Floats(5000, static_cast<float>(round)));
      kv.Pull("w", pulled[round]);
    }
    kv.Delete("w");
    EXPECT_FAILS(kv.Pull("w"), kNotFound);
    ASSERT_OK(kv.Barrier());  // Or rank 0 could make the key again before that call.
    for (size_t round = 0; round < pulled.size(); ++round) {
      // A pull has its own round or, if a later push overtook it, that one.
      EXPECT_TRUE(AllEqual(pulled[round], pulled[round][0]));
      EXPECT_GE(pulled[round][0], 3 * round);
    }

    ASSERT_OK(kv.Init("w", Numbers{1}));
    kv.Delete("w");
    EXPECT_FAILS(kv.Push("w", Numbers{1}), kNotFound);
    ASSERT_OK(kv.Barrier());
    ASSERT_OK(kv.Init("w", Floats{1}));
    kv.Delete("w");
    ASSERT_OK(kv.Init("w", Floats{5, 6}));
    EXPECT_EQ(NumbersOf(kv.Pull("w").Wait().value()), (Numbers{5, 6}));
  });
}

TEST_F(Keys, ThreadsMayShareAClientAndAKey) {
  cluster_.Run(job_, [](Client& kv) {
    const Floats ones(5000, 1);
    ASSERT_OK(kv.Init({"a", "b"}, {ones, ones}, {.optimizer = Sgd{1}}));
    const auto work = [&](const std::vector<Key>& keys) {
      Floats value(ones.size());
      for (int round = 0; round < 20; ++round) {
        kv.Push(keys, {ones, ones});
        ASSERT_OK(kv.Pull(keys[0], value));
        ASSERT_TRUE(AllEqual(value, value[0]));
      }
    };
    {
      const std::jthread other(work, std::vector<Key>{"a", "b"});
      work({"b", "a"});
    }
    EXPECT_TRUE(AllEqual(kv.Pull("a").Wait().value(), 1 - 3 * 40));
  });
}

TEST_F(Keys, AReaderSeesWholeVersionsWhileTrainingRuns) {
  std::atomic<int> versions = 0;
  absl::Notification created;
  std::atomic<bool> reading = true;
  const std::jthread evaluator([&] {
    if (!created.WaitForNotificationWithTimeout(absl::Seconds(30))) return;
    const auto reader = Client::Connect(cluster_.ReaderOptions(job_, 0)).value();
    EXPECT_EQ(reader->rank(), -1);
    Floats value(kLarge);
    EXPECT_FAILS(reader->Push("w", value), kFailedPrecondition);
    EXPECT_FAILS(reader->Barrier(), kFailedPrecondition);
    for (float last = 0; versions < 20 && !HasFailure(); last = value[0]) {
      EXPECT_OK(reader->Pull("w", value));
      EXPECT_TRUE(AllEqual(value, value[0]));
      EXPECT_LE(value[0], last);
      if (value[0] != last) ++versions;
    }
    reading = false;
  });
  cluster_.Run(job_, [&](Client& kv) {
    ASSERT_OK(kv.Init("w", Floats(kLarge, 0), {.optimizer = Sgd{1}}));
    if (kv.rank() == 1) created.Notify();
    const Floats ones(kLarge, 1);
    for (Floats go_on = {1}; go_on[0] > 0;) {
      ASSERT_OK(kv.Push("w", ones));
      go_on[0] = reading ? 1 : 0;
      ASSERT_OK(kv.AllReduce("go on", go_on));
    }
  });
  EXPECT_EQ(versions, 20);
}

}  // namespace
}  // namespace gradkv
