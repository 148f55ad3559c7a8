// Save and Load.

#include <cmath>
#include <csignal>
#include <filesystem>
#include <latch>
#include <numeric>

#include "tests/end_to_end/checks.h"
#include "tests/end_to_end/cluster.h"
#include "tests/end_to_end/values.h"

namespace gradkv {
namespace {

constexpr int64_t kElements = 3001;
constexpr int64_t kRows = 40;
constexpr int64_t kRowWidth = 4;
const BatchOptions kBatches = {
    .size = 100, .global_batch = 12, .seed = 3, .epochs = 2, .tail = Tail::kExact};

// A model in which every gradient depends on the batch and on what was learned before.
class Trainer {
 public:
  explicit Trainer(Client& kv) : kv_(kv) {}

  void Init(Compression compression) {
    ASSERT_OK(kv_.Init(
        "w", Floats(kElements, 1),
        {.reduce = Reduce::kMean, .optimizer = Adam{.lr = 0.05}, .compression = compression}));
    ASSERT_OK(kv_.Init("half", Filled({DType::kFloat16, {1}}, 1),
                       {.reduce = Reduce::kMean,
                        .optimizer = Sgd{.lr = 1e-3, .momentum = 0.9},
                        .group = Group{.name = "g", .max_norm = 1}}));
    ASSERT_OK(kv_.InitTable("table", kRowWidth,
                            {.reduce = Reduce::kMean,
                             .optimizer = Adagrad{.lr = 0.1, .initial_accumulator_value = 1},
                             .init = {RowInit::Distribution::kNormal, 0.1, 7}}));
    ASSERT_OK(kv_.Init("samples", Floats{0}, {.mode = Mode::kAsync}));
  }

  // To the end, or for `steps`. The last pushes are still in flight when it returns.
  void Train(BatchStream& batches, int steps = -1) {
    for (; steps != 0; --steps) {
      const std::optional<Batch> batch = batches.Next().value();
      if (!batch) return;
      Step(batch->indices);
      if (batch->is_new_epoch) kv_.SetOptimizer("w", Adam{.lr = 0.01});
    }
  }

  // Everything that was learned, on rank 0.
  void Read(Numbers& state) {
    ASSERT_OK(kv_.Pull("samples"));
    ASSERT_OK(kv_.Barrier());
    std::vector<int64_t> ids(kRows);
    std::iota(ids.begin(), ids.end(), 0);
    for (const Future<Tensor>& part :
         {kv_.Pull("samples"), kv_.Pull("w"), kv_.Pull("half"), kv_.PullRows("table", ids)}) {
      const Numbers numbers = NumbersOf(part.Wait().value());
      if (kv_.rank() == 0) state.insert(state.end(), numbers.begin(), numbers.end());
    }
    ASSERT_OK(kv_.Barrier());
  }

 private:
  void Step(const std::vector<int64_t>& indices) {
    const auto count = static_cast<float>(indices.size());
    std::vector<int64_t> ids = indices;
    for (int64_t& id : ids) id %= kRows;
    Floats w(kElements);
    Floats rows(ids.size() * kRowWidth);
    ASSERT_OK(kv_.Pull("w", w));
    ASSERT_OK(kv_.PullRows("table", ids, rows));
    Floats gradient(kElements);
    for (size_t sample = 0; sample < indices.size(); ++sample) {
      for (int64_t i = 0; i < kElements; ++i) {
        gradient[i] +=
            (w[i] + 2 + std::sin(indices[sample] * i) + rows[sample * kRowWidth]) / count;
      }
    }
    for (size_t i = 0; i < rows.size(); ++i) rows[i] = (rows[i] + w[i % kRowWidth]) / count;
    const PushOptions options{.weight = count};
    kv_.Push("w", gradient, options);
    kv_.Push("half", Filled({DType::kFloat16, {1}}, w[0]), options);
    kv_.PushRows("table", ids, rows, options);
    kv_.Push("samples", Floats{count});
  }

  Client& kv_;
};

class Checkpoints : public testing::Test {
 protected:
  ~Checkpoints() override { std::filesystem::remove_all(data_); }

  static std::string MakeFolder() {
    std::string folder = testing::TempDir() + "/dataXXXXXX";
    PCHECK(mkdtemp(folder.data()) != nullptr);
    return folder;
  }

  Numbers Unbroken(Compression compression) const {
    Numbers state;
    cluster_.Run(job_, [&](Client& kv) {
      Trainer trainer(kv);
      trainer.Init(compression);
      trainer.Train(*kv.Batches("train", kBatches).value());
      trainer.Read(state);
    });
    EXPECT_EQ(state.at(0), 200);
    return state;
  }

  // Saves in the second epoch and trains on. Then every daemon is killed, and started again.
  void SaveAndDie(Compression compression) {
    std::latch trained(std::ssize(job_.hosts));
    cluster_.RunFailing(job_, [&](Client& kv) {
      Trainer trainer(kv);
      trainer.Init(compression);
      const std::unique_ptr<BatchStream> batches = kv.Batches("train", kBatches).value();
      trainer.Train(*batches, 11);
      EXPECT_OK(kv.Save("run"));
      trainer.Train(*batches, 2);
      trained.arrive_and_wait();
      if (kv.rank() == 0) {
        for (int host = 0; host < 3; ++host) cluster_.daemon(host).Signal(SIGKILL);
      }
      EXPECT_FAILS(kv.Barrier(), kUnavailable, "");
    });
    for (int host = 0; host < 3; ++host) cluster_.Start(host);
    cluster_.AwaitMembers();
  }

  const std::string data_ = MakeFolder();
  Cluster cluster_{{.daemons = 3, .flags = {"--data-dir", data_, "--chunk-size", "2048"}}};
  const Job job_{.hosts = {1, 0, 1}, .over_tcp = {2}};
};

TEST_F(Checkpoints, AKilledRunResumesBitForBit) {
  const Compression compression{Codec::kOneBit};
  const Numbers unbroken = Unbroken(compression);
  SaveAndDie(compression);
  for (const bool inits : {true, false}) {
    Numbers resumed;
    cluster_.Run(job_, [&](Client& kv) {
      Trainer trainer(kv);
      if (inits) trainer.Init(compression);
      ASSERT_OK(kv.Load("run"));
      trainer.Train(*kv.Batches("train", kBatches).value());
      trainer.Read(resumed);
    });
    EXPECT_TRUE(resumed == unbroken) << (inits ? "with" : "without") << " Init";
  }
}

TEST_F(Checkpoints, ARunResumesOnOtherNumbersOfHostsAndWorkers) {
  const Numbers unbroken = Unbroken({});
  SaveAndDie({});
  for (const std::vector<int>& hosts : {std::vector{2}, {0, 1, 2, 2, 0}}) {
    Numbers resumed;
    cluster_.Run({.hosts = hosts}, [&](Client& kv) {
      Trainer trainer(kv);
      ASSERT_OK(kv.Load("run"));
      trainer.Train(*kv.Batches("train", kBatches).value());
      trainer.Read(resumed);
    });
    ASSERT_EQ(resumed.size(), unbroken.size());
    for (size_t i = 0; i < resumed.size(); ++i) ASSERT_NEAR(resumed[i], unbroken[i], 1e-4) << i;
  }
}

TEST_F(Checkpoints, ALoadTakesARunningJobAndItsOpenStreamBack) {
  const Compression compression{Codec::kInt8};
  const Numbers unbroken = Unbroken(compression);
  Numbers repeated;
  cluster_.Run(job_, [&](Client& kv) {
    Trainer trainer(kv);
    trainer.Init(compression);
    const std::unique_ptr<BatchStream> batches = kv.Batches("train", kBatches).value();
    trainer.Train(*batches, 5);
    ASSERT_OK(kv.Save("run"));
    const BatchPosition saved = batches->position();
    trainer.Train(*batches, 7);
    ASSERT_OK(kv.Load("run"));
    EXPECT_EQ(batches->position(), saved);
    EXPECT_EQ(batches->steps(), 18 - 5);
    EXPECT_EQ(kv.Keys().value().back().round, 5);
    trainer.Train(*batches);
    trainer.Read(repeated);
  });
  EXPECT_TRUE(repeated == unbroken);
}

TEST_F(Checkpoints, ALoadedPositionWaitsForItsStreamAndServesOnce) {
  BatchPosition saved;
  cluster_.Run({.hosts = {0}}, [&](Client& kv) {
    {
      const std::unique_ptr<BatchStream> batches = kv.Batches("train", kBatches).value();
      ASSERT_OK(batches->Next());
      saved = batches->position();
    }
    ASSERT_OK(kv.Save("first"));
  });
  cluster_.Run({.hosts = {0, 1}}, [&](Client& kv) {
    ASSERT_OK(kv.Load("first"));
    ASSERT_OK(kv.Save("second"));
  });
  cluster_.Run({.hosts = {1}}, [&](Client& kv) {
    ASSERT_OK(kv.Load("second"));
    EXPECT_FAILS(kv.Batches("train", {.size = 99, .global_batch = 9, .seed = 3}), kInvalidArgument,
                 "checkpoint", "99");
    EXPECT_EQ(kv.Batches("other", kBatches).value()->steps(), 18);
    EXPECT_EQ(kv.Batches("train", kBatches).value()->position(), saved);
    const std::unique_ptr<BatchStream> batches = kv.Batches("train", kBatches).value();
    ASSERT_OK(batches->SetEpoch(0));
    EXPECT_EQ(batches->Next().value()->previous_epoch_detail, 0.12);
    EXPECT_EQ(kv.Batches("train", kBatches).value()->steps(), 18);
  });
}

TEST_F(Checkpoints, EveryOpenStreamFollowsALoadUnlessItIsNotResumable) {
  cluster_.Run({.hosts = {0}}, [](Client& kv) {
    BatchOptions peeking = kBatches;
    peeking.resumable = false;
    const std::unique_ptr<BatchStream> first = kv.Batches("train", kBatches).value();
    const std::unique_ptr<BatchStream> second = kv.Batches("train", kBatches).value();
    const std::unique_ptr<BatchStream> peek = kv.Batches("train", peeking).value();
    const auto next = [](BatchStream& stream) {
      return stream.Next().value().value().previous_epoch_detail;
    };
    next(*first);
    for (int step = 0; step < 3; ++step) next(*peek);
    ASSERT_OK(kv.Save("run"));
    next(*first);
    ASSERT_OK(kv.Load("run"));
    EXPECT_EQ(next(*kv.Batches("train", peeking).value()), 0);
    EXPECT_EQ(next(*peek), 0.36);
    EXPECT_EQ(next(*first), 0.12);
    EXPECT_EQ(next(*second), 0.12);
    EXPECT_EQ(next(*first), 0.24);
  });
}

TEST_F(Checkpoints, OneThatFailsChangesNothingAndTheJobGoesOn) {
  cluster_.Run({.hosts = {0}}, [](Client& kv) {
    ASSERT_OK(kv.Init({"a", "b"}, {Floats(kLarge, 1), Floats(2, 1)}));
    ASSERT_OK(kv.Save("other shape"));
  });
  cluster_.Run(job_, [&](Client& kv) {
    ASSERT_OK(kv.Init({"a", "b"}, {Floats(kLarge, 2), Floats(3, 2)}));
    ASSERT_OK(kv.Save("damaged"));
    if (kv.rank() == 0) {
      for (const auto& file : std::filesystem::recursive_directory_iterator(data_ + "/damaged")) {
        if (file.path().extension() != ".safetensors") continue;
        std::filesystem::resize_file(file, file.file_size() - 1);
      }
    }
    kv.Push({"a", "b"}, {Floats(kLarge, 1), Floats(3, 1)});
    EXPECT_FAILS(kv.Load("missing"), kNotFound, "missing");
    EXPECT_FAILS(kv.Load("other shape"), kInvalidArgument, "\"b\"");
    EXPECT_FAILS(kv.Load("damaged"), kDataLoss, ".safetensors");
    EXPECT_FAILS(kv.Save("../outside"), kInvalidArgument, "--data-dir");
    EXPECT_FAILS(kv.Save("caf\xE9"), kInvalidArgument, "UTF-8");
    for (const char* key : {"a", "b"}) EXPECT_TRUE(AllEqual(kv.Pull(key).Wait().value(), 3));
    ASSERT_OK(kv.Barrier());
  });
}

}  // namespace
}  // namespace gradkv
