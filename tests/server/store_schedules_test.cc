// Training with every kind of key under seeded schedules, in which workers run at their own pace.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "tests/server/scripting.h"

namespace gradkv {
namespace {

using absl::StatusCode;
using ::testing::Each;
using ::testing::HasSubstr;
using Layout = std::vector<std::vector<int>>;

constexpr int kWorld = 4;
constexpr int kSize = 21;
constexpr int kLeaver = 3;  // Leaves after two steps.

Layout LayoutFor(uint64_t seed) {
  const std::vector<Layout> layouts = {
      {{0, 1, 2, 3}}, {{0, 2}, {1, 3}}, {{0, 1}, {2}, {3}}, {{0}, {1, 2}, {3}, {}}};
  return layouts[seed % layouts.size()];
}

Values Gradient(int rank, int step) {
  std::mt19937 random(rank * 100 + step);
  Values values(kSize);
  for (float& value : values) value = static_cast<float>(random() % 2001) / 1000 - 1;
  return values;
}

Ids RowIds(int rank, int step) { return {step, -5, rank * 1000 + step, -5}; }

class Training {
 public:
  Training(const Layout& layout, uint64_t seed, const std::string& data_dir)
      : job_({.ranks = layout, .seed = seed, .data_dir = data_dir}), random_(seed) {}

  void CreateKeys(Codec codec) {
    const Group group{"both", 2, 0.5};
    CreateKey(job_, "adam", Values(kSize),
              {.reduce = Reduce::kMean, .optimizer = Adam{.lr = 0.1}, .group = group});
    CreateKey(job_, "coded", Values(kSize),
              {.optimizer = Sgd{0.1, 0.9}, .compression = {codec}, .group = group});
    CreateKey(job_, "count", Values(kSize), {.mode = Mode::kAsync});
    CreateTable(job_, "rows", {Reduce::kMean, Adagrad{.lr = 0.5}});
    CreateTable(job_, "counts", {.mode = Mode::kAsync});
  }

  // Each of a worker's stages makes its calls at once, and the next begins when they are answered.
  void AddStep(int step, Codec codec) {
    AddStage([this, step, codec](int rank) {
      const Values gradient = Gradient(rank, step);
      Call reduce = MakeCall(Verb::kAllReduce, "sum", kSize);
      reduce.rule.compression = {codec};
      const Ticket sum = job_.Submit(rank, std::move(reduce), gradient);
      if (rank == 0) last_sum_ = sum;
      return std::vector{
          sum,
          Send(job_, rank, Verb::kPush, "coded", gradient),
          Send(job_, rank, Verb::kPush, "adam", gradient),
          job_.Submit(rank, SetOptimizerCall("adam", Adam{.lr = 0.1 / (step + 2)})),
          Send(job_, rank, Verb::kPush, "count", Values(kSize, 1)),
          SendRows(job_, rank, Verb::kPushRows, "rows", RowIds(rank, step),
                   {gradient.begin(), gradient.begin() + 4}, rank + 1),
          SendRows(job_, rank, Verb::kPushRows, "counts", RowIds(rank, step), Values(4, 1))};
    });
    if (step == 1) Leave();
  }

  void Leave() {
    stages_[kLeaver].emplace_back(
        [this](int rank) { return std::vector{Send(job_, rank, Verb::kLeave)}; });
    left_ = true;
  }

  void AddCheckpoint(Verb verb) {
    AddStage(
        [this, verb](int rank) { return std::vector{job_.Submit(rank, CheckpointCall(verb))}; });
  }

  // Returns every call.
  std::vector<Ticket> Run() {
    std::vector<Ticket> all;
    std::map<int, std::vector<Ticket>> in_flight;
    for (bool moved = true; moved;) {
      const bool stepped = job_.Step();
      moved = stepped;
      for (auto& [rank, stages] : stages_) {
        if (stages.empty() || (stepped && random_() % 8 != 0) ||
            !std::ranges::all_of(in_flight[rank], &Outcome::done)) {
          continue;
        }
        in_flight[rank] = stages.front()(rank);
        stages.pop_front();
        all.insert(all.end(), in_flight[rank].begin(), in_flight[rank].end());
        moved = true;
      }
    }
    return all;
  }

  std::map<std::string, Values> State(int rank) {
    std::map<std::string, Values> state;
    for (const char* key : {"adam", "coded", "count"}) {
      state[key] = Await(job_, Send(job_, rank, Verb::kPull, key))->values;
    }
    for (const char* table : {"rows", "counts"}) {
      const Ids ids = {-5, 0, 1, 3, 1003, 3000, 3002};
      state[table] = Await(job_, SendRows(job_, rank, Verb::kPullRows, table, ids))->values;
    }
    return state;
  }

  const Values& last_sum() const { return last_sum_->values; }
  Simulation& job() { return job_; }

 private:
  using Stage = std::function<std::vector<Ticket>(int rank)>;

  void AddStage(const Stage& stage) {
    for (int rank = 0; rank < kWorld; ++rank) {
      if (rank != kLeaver || !left_) stages_[rank].push_back(stage);
    }
  }

  Simulation job_;
  std::mt19937_64 random_;
  std::map<int, std::deque<Stage>> stages_;
  bool left_ = false;
  Ticket last_sum_;
};

class StoreSchedules : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(folder_); }

  static Codec CodecFor(uint64_t seed) { return static_cast<Codec>(seed / 4 % 7); }

  // Three steps, a save, and two more.
  void TrainUnbroken(Training& training, Codec codec) {
    training.CreateKeys(codec);
    for (int step = 0; step < 5; ++step) {
      if (step == 3) training.AddCheckpoint(Verb::kSave);
      training.AddStep(step, codec);
    }
    ASSERT_THAT(training.Run(), Each(Succeeded()));
  }

  const std::string folder_ = [] {
    const std::string folder = ::testing::TempDir() + "/store_schedules";
    std::filesystem::create_directories(folder);
    return folder;
  }();
};

TEST_F(StoreSchedules, ReplicasAgreeAndAResumedRunEqualsTheUnbrokenOne) {
  for (uint64_t seed = 0; seed < 56; ++seed) {
    SCOPED_TRACE(seed);
    const Codec codec = CodecFor(seed);
    Training unbroken(LayoutFor(seed), seed, folder_);
    ASSERT_NO_FATAL_FAILURE(TrainUnbroken(unbroken, codec));
    const auto expected = unbroken.State(0);
    for (int rank = 1; rank < kWorld; ++rank) ASSERT_EQ(unbroken.State(rank), expected);
    ASSERT_EQ(expected.at("count"), Values(kSize, 4 * 2 + 3 * 3));
    ASSERT_EQ(expected.at("counts"), (Values{2 * 17, 5, 5, 4, 1, 1, 0}));

    // Either into an empty store, or over keys that have moved on, with a passive host behind.
    Training resumed(LayoutFor(seed), seed + 1000, folder_);
    if (seed % 3 == 0) {
      resumed.Leave();
    } else {
      resumed.CreateKeys(codec);
      for (int step = 0; step < 4; ++step) resumed.AddStep(step, codec);
    }
    resumed.AddCheckpoint(Verb::kLoad);
    for (int step = 3; step < 5; ++step) resumed.AddStep(step, codec);
    ASSERT_THAT(resumed.Run(), Each(Succeeded()));
    for (int rank = 0; rank < kWorld; ++rank) ASSERT_EQ(resumed.State(rank), expected);
    ASSERT_EQ(resumed.last_sum(), unbroken.last_sum());

    for (int rank = 0; rank < kWorld; ++rank) Send(resumed.job(), rank, Verb::kClose);
    resumed.job().Run();
    for (int host = 0; host < std::ssize(LayoutFor(seed)); ++host) {
      ASSERT_TRUE(resumed.job().protocol(host).over());
      ASSERT_TRUE(resumed.job().protocol(host).failure().ok());
    }
  }
}

TEST_F(StoreSchedules, ACheckpointRestoresOnAnyLayout) {
  Training saved(LayoutFor(3), 0, folder_);
  saved.CreateKeys(Codec::kInt8);
  saved.AddStep(0, Codec::kInt8);
  saved.AddCheckpoint(Verb::kSave);
  ASSERT_THAT(saved.Run(), Each(Succeeded()));
  for (uint64_t seed = 0; seed < 3; ++seed) {
    Training loaded(LayoutFor(seed), seed + 1, folder_);
    loaded.AddCheckpoint(Verb::kLoad);
    ASSERT_THAT(loaded.Run(), Each(Succeeded()));
    EXPECT_EQ(loaded.State(3), saved.State(0));
  }
}

TEST_F(StoreSchedules, ALoadThatOneHostHasNoMemoryForChangesNothing) {
  Simulation job({.ranks = {{0}, {1}},
                  .memory_limits = {1 << 20, 40000},
                  .chunk_bytes = 1024,
                  .data_dir = folder_});
  CreateKey(job, "w", Values(1500, 1));
  const auto both = [&job](Verb verb) {
    job.Submit(0, CheckpointCall(verb));
    return Await(job, job.Submit(1, CheckpointCall(verb)));
  };
  ASSERT_THAT(both(Verb::kSave), Succeeded());
  const std::vector<size_t> reserved = {job.reserved(0), job.reserved(1)};
  EXPECT_THAT(both(Verb::kLoad), Failed(StatusCode::kResourceExhausted, HasSubstr("daemon on h1")));
  EXPECT_EQ((std::vector{job.reserved(0), job.reserved(1)}), reserved);
  Send(job, 0, Verb::kPush, "w", Values(1500, 1));
  EXPECT_THAT(Await(job, Send(job, 1, Verb::kPushPull, "w", Values(1500, 1)))->values, Each(2));
}

TEST_F(StoreSchedules, ASaveWaitsForEarlierCallsAndHoldsBackLaterOnes) {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    Simulation job({.ranks = {{0}, {1}}, .seed = seed, .data_dir = folder_});
    for (const char* name : {"before", "after"}) CreateKey(job, name, {0});
    for (const int rank : {0, 1}) {
      Send(job, rank, Verb::kPush, "before", {1});
      job.Submit(rank, CheckpointCall(Verb::kSave));
      Send(job, rank, Verb::kPush, "after", {1});
      job.Submit(rank, CheckpointCall(Verb::kLoad));
    }
    EXPECT_EQ(Await(job, Send(job, 1, Verb::kPull, "before"))->values, Values{2});
    EXPECT_EQ(Await(job, Send(job, 1, Verb::kPull, "after"))->values, Values{0});
  }
}

TEST_F(StoreSchedules, AHelperForgetsTheResidualsOfAShapeThatItHasNotSeenEnd) {
  for (const char* name : {"a", "b", "c", "d"}) {
    Simulation job({.ranks = {{0}, {1}, {2}, {}}, .data_dir = folder_});
    const auto all = [&](Verb verb, int size = 0) {
      Ticket ticket;
      for (const int rank : {0, 1, 2}) {
        Call call = size > 0 ? MakeCall(verb, name, size) : CheckpointCall(verb);
        if (size > 0) call.rule.compression.codec = Codec::kOneBit;
        ticket = job.Submit(rank, std::move(call), Gradient(rank, 0));
      }
      EXPECT_THAT(Await(job, ticket), Succeeded());
      return ticket->values;
    };
    const Values fresh = all(Verb::kAllReduce, kSize);
    all(Verb::kAllReduce, 1);
    EXPECT_EQ(all(Verb::kAllReduce, kSize), fresh);
    all(Verb::kAllReduce, 1);
    all(Verb::kSave);
    all(Verb::kLoad);
  }
}

TEST_F(StoreSchedules, AReaderThatCreatesAKeyDuringASaveOrLoadSpoilsNeither) {
  const UpdateRule rule{.mode = Mode::kAsync, .compression = {Codec::kInt8}};
  for (uint64_t seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    for (const Verb verb : {Verb::kSave, Verb::kLoad}) {
      Simulation job({.ranks = {{0}, {1}}, .seed = seed, .keep = true, .data_dir = folder_});
      job.Submit(0, CheckpointCall(verb));
      const Ticket checkpoint = job.Submit(1, CheckpointCall(verb));
      for (uint64_t step = 0; step < (verb == Verb::kSave ? seed % 2 : seed / 3); ++step)
        job.Step();
      const Ticket init = Await(job, job.Read(1, InitCall("x", 1, rule), {1}));
      ASSERT_THAT(init, ::testing::AnyOf(Succeeded(),
                                         Failed(StatusCode::kUnavailable, HasSubstr("try again"))));
      ASSERT_THAT(checkpoint, ::testing::AnyOf(Succeeded(), Failed(StatusCode::kAborted,
                                                                   HasSubstr("try again"))));
      if (verb == Verb::kLoad || seed % 2 == 0) continue;
      job.Submit(0, CheckpointCall(verb));  // With the key in it.
      ASSERT_THAT(Await(job, job.Submit(1, CheckpointCall(verb))), Succeeded());
    }
  }
}

TEST_F(StoreSchedules, ASlowSaveOutlastsTheProgressTimeout) {
  Simulation job({.ranks = {{0}, {1}}, .data_dir = folder_});
  CreateTable(job, "t");
  job.HoldBack([](int, const peer::Message& message) { return message.has_parcel(); });
  job.Submit(1, CheckpointCall(Verb::kSave));
  const Ticket save = Await(job, job.Submit(0, CheckpointCall(Verb::kSave)));
  for (int i = 0; i < 3; ++i) job.Advance(Simulation::kProgressTimeout);
  EXPECT_FALSE(save->done());
  job.HoldBack(nullptr);
  EXPECT_THAT(Await(job, save), Succeeded());
}

TEST_F(StoreSchedules, ALostHostAtAnyMomentLeavesNoCallUnanswered) {
  for (uint64_t seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    Simulation job({.ranks = {{0}, {1}, {2}}, .seed = seed, .data_dir = folder_});
    CreateKey(job, "count", Values(kSize), {.mode = Mode::kAsync, .staleness = 0});
    CreateTable(job, "rows");
    std::vector<Ticket> calls;
    for (const int rank : {2, 1, 0}) {
      calls.push_back(Send(job, rank, Verb::kPushPull, "count", Values(kSize, 1)));
      calls.push_back(SendRows(job, rank, Verb::kPushRows, "rows", {1, 2}, {1, 1}));
      calls.push_back(SendRows(job, rank, Verb::kPullRows, "rows", {1, 2}));
      calls.push_back(job.Submit(rank, CheckpointCall(Verb::kSave)));
      if (rank == 2) calls.clear();
    }
    for (uint64_t step = 0; step < seed * seed / 12; ++step) job.Step();
    job.KillHost(2);
    job.Run();
    for (const Ticket& call : calls) {
      ASSERT_THAT(call, ::testing::AnyOf(Succeeded(),
                                         Failed(StatusCode::kUnavailable, HasSubstr("rank 2"))));
    }
  }
}

TEST(TableRounds, AMeanCountsARowThatAWorkerDoesNotGiveAsZeros) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    Simulation job({.ranks = LayoutFor(seed), .seed = seed});
    CreateTable(job, "t", {Reduce::kMean, Sgd{1}});
    SendRows(job, 0, Verb::kPushRows, "t", {9, 4, 9}, {1, 2, 3}, 2);
    SendRows(job, 1, Verb::kPushRows, "t", {4}, {8}, 2);
    SendRows(job, 2, Verb::kPushRows, "t", {}, {}, 4);
    SendRows(job, 3, Verb::kPushRows, "t", {7}, {100}, 0);
    const Values rows = Await(job, SendRows(job, 3, Verb::kPullRows, "t", {4, 7, 9, 4}))->values;
    ASSERT_EQ(rows, (Values{-2.5, 0, -1, -2.5})) << seed;

    for (int rank = 0; rank < kWorld; ++rank) {
      SendRows(job, rank, Verb::kDeleteRows, "t", rank < 2 ? Ids{4, 5} : Ids{});
    }
    ASSERT_EQ(Await(job, SendRows(job, 2, Verb::kPullRows, "t", {4, 9}))->values, (Values{0, -1}));
    for (int rank = 0; rank < kWorld; ++rank) Send(job, rank, Verb::kDelete, "t");
    job.Run();
    for (int host = 0; host < std::ssize(LayoutFor(seed)); ++host) ASSERT_EQ(job.reserved(host), 0);
  }
}

}  // namespace
}  // namespace gradkv
