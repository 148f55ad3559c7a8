// Row tables, against a naive model.

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <random>

#include "tests/end_to_end/checks.h"
#include "tests/end_to_end/cluster.h"
#include "tests/end_to_end/values.h"

namespace gradkv {
namespace {

constexpr int64_t kWidth = 5;
using Ids = std::vector<int64_t>;

class Tables : public testing::Test {
 protected:
  const Cluster cluster_{{.daemons = 4}};
  const Job job_{.hosts = {1, 0, 2, 1}, .over_tcp = {3}};
};

// One worker's part of a round: ids that repeat, and small whole numbers.
struct RowPush {
  RowPush(int round, int rank) {
    std::mt19937 random(round * 100 + rank);
    weight = static_cast<double>(random() % 4);
    ids.resize(random() % 5 == 0 ? 0 : random() % 400);
    for (int64_t& id : ids) id = kSomeIds[random() % kSomeIds.size()];
    rows.resize(ids.size() * kWidth);
    for (float& element : rows) element = static_cast<float>(random() % 9) - 4;
  }

  static inline const Ids kSomeIds = [] {
    Ids ids = {0, -1, std::numeric_limits<int64_t>::min(), std::numeric_limits<int64_t>::max()};
    for (int64_t i = 1; i < 600; ++i) ids.push_back(i << (i % 50));
    return ids;
  }();

  double weight;
  Ids ids;
  Floats rows;
};

// Sgd with lr 0.5 and momentum 0.5, on rows that begin as zeros.
class NaiveTable {
 public:
  void Apply(const std::vector<RowPush>& pushes, Reduce reduce) {
    double total = 0;
    for (const RowPush& push : pushes) total += push.weight;
    std::map<int64_t, Numbers> sums;
    for (const RowPush& push : pushes) {
      const double scale = reduce == Reduce::kMean ? push.weight / total : 1;
      for (size_t i = 0; push.weight != 0 && i < push.rows.size(); ++i) {
        sums.try_emplace(push.ids[i / kWidth], kWidth).first->second[i % kWidth] +=
            scale * push.rows[i];
      }
    }
    for (const auto& [id, gradient] : sums) {
      Row& row = rows_[id];
      for (int i = 0; i < kWidth; ++i) {
        row.velocity[i] = 0.5 * row.velocity[i] + gradient[i];
        row.value[i] -= 0.5 * row.velocity[i];
      }
    }
  }

  void Delete(const Ids& ids) {
    for (const int64_t id : ids) rows_.erase(id);
  }

  void ExpectRows(const Ids& ids, const ConstTensorView& rows) const {
    const Numbers actual = NumbersOf(rows);
    ASSERT_EQ(actual.size(), ids.size() * kWidth);
    for (size_t i = 0; i < actual.size(); ++i) {
      const auto row = rows_.find(ids[i / kWidth]);
      ASSERT_NEAR(actual[i], row == rows_.end() ? 0 : row->second.value[i % kWidth], 1e-3)
          << "id " << ids[i / kWidth];
    }
  }

  void ExpectExported(Client& kv, const Key& key) const {
    size_t stored = 0;
    for (int part = 0; part < kTableParts; ++part) {
      const Rows rows = kv.ExportRows(key, part).Wait().value();
      const Ids ids(rows.ids.values<int64_t>().begin(), rows.ids.values<int64_t>().end());
      EXPECT_TRUE(std::ranges::is_sorted(ids));
      EXPECT_TRUE(std::ranges::all_of(ids, [&](int64_t id) { return rows_.contains(id); }));
      EXPECT_EQ(rows.values.spec().shape, (Shape{std::ssize(ids), kWidth}));
      ExpectRows(ids, rows.values);
      stored += ids.size();
    }
    EXPECT_EQ(stored, rows_.size());
  }

 private:
  struct Row {
    Numbers value = Numbers(kWidth);
    Numbers velocity = Numbers(kWidth);
  };
  std::map<int64_t, Row> rows_;
};

Ids DeletedBy(int round, int rank) {
  Ids ids = RowPush(-round, rank).ids;
  ids.resize(ids.size() / 8);
  return ids;
}

const Optimizer kOptimizer = Sgd{.lr = 0.5, .momentum = 0.5};

void TrainInRounds(Client& kv, const Key& key, Reduce reduce) {
  ASSERT_OK(kv.InitTable(key, kWidth, {.reduce = reduce, .optimizer = kOptimizer}));
  NaiveTable model;
  for (int round = 1; round <= 12; ++round) {
    std::vector<RowPush> pushes;
    pushes.reserve(kv.world_size());
    for (int rank = 0; rank < kv.world_size(); ++rank) pushes.emplace_back(round, rank);
    const RowPush& mine = pushes[kv.rank()];
    kv.PushRows(key, mine.ids, mine.rows, {.weight = mine.weight});
    model.Apply(pushes, reduce);
    if (round % 4 == 0) {
      kv.DeleteRows(key, DeletedBy(round, kv.rank()));
      for (int rank = 0; rank < kv.world_size(); ++rank) model.Delete(DeletedBy(round, rank));
    }
    Floats rows(RowPush::kSomeIds.size() * kWidth);
    ASSERT_OK(kv.PullRows(key, RowPush::kSomeIds, rows));
    model.ExpectRows(RowPush::kSomeIds, rows);
  }
  if (kv.rank() % 3 == 0) model.ExpectExported(kv, key);
  ASSERT_OK(kv.Barrier());
}

TEST_F(Tables, SynchronousRoundsMatchTheModel) {
  for (const Job& job : {Job{.hosts = {0, 0}}, job_}) {
    cluster_.Run(job, [](Client& kv) {
      TrainInRounds(kv, "sum", Reduce::kSum);
      TrainInRounds(kv, "mean", Reduce::kMean);
    });
  }
  EXPECT_TRUE(cluster_.BecomesEmpty());
}

TEST_F(Tables, AsynchronousPushesMatchTheModel) {
  cluster_.Run(job_, [&](Client& kv) {
    ASSERT_OK(kv.InitTable("t", kWidth, {.optimizer = kOptimizer, .mode = Mode::kAsync}));
    NaiveTable model;
    for (int turn = 1; turn <= 14; ++turn) {
      const RowPush push(turn, 0);
      model.Apply({push}, Reduce::kSum);
      model.Delete(DeletedBy(turn, 0));
      if (turn % kv.world_size() == kv.rank()) {
        kv.PushRows("t", push.ids, push.rows, {.weight = push.weight});
        kv.DeleteRows("t", DeletedBy(turn, 0));
        model.ExpectRows(push.ids, kv.PullRows("t", push.ids).Wait().value());
      }
      ASSERT_OK(kv.Barrier());
    }
    if (kv.rank() == 0) {
      model.ExpectExported(*Client::Connect(cluster_.ReaderOptions(job_, 3)).value(), "t");
    }
    ASSERT_OK(kv.Barrier());
  });
}

TEST_F(Tables, AnUnseenRowDependsOnTheSeedAndIdAloneAndIsNotStored) {
  const Ids ids = {5, -9, 5, int64_t{1} << 60};
  const auto read = [&](const Job& job, uint64_t seed) {
    Numbers first;
    cluster_.Run(job, [&](Client& kv) {
      const RowInit init{RowInit::Distribution::kUniform, 0.5, seed};
      ASSERT_OK(kv.InitTable("t", kWidth, {.dtype = DType::kFloat16, .init = init}));
      EXPECT_EQ(kv.Keys().value().at(0).table, init);
      const Tensor rows = kv.PullRows("t", {ids.data(), {2, 2}}).Wait().value();
      EXPECT_EQ(rows.spec(), (TensorSpec{DType::kFloat16, {2, 2, kWidth}}));
      if (kv.rank() == 0) {
        first = NumbersOf(rows);
        NaiveTable().ExpectExported(kv, "t");
      }
      ASSERT_OK(kv.Barrier());
    });
    return first;
  };
  const Numbers rows = read({.hosts = {3}}, 1);
  ASSERT_EQ(rows.size(), 4 * kWidth);
  EXPECT_TRUE(std::ranges::all_of(rows, [](double x) { return std::abs(x) <= 0.5; }));
  EXPECT_EQ(rows[0], rows[2 * kWidth]);
  EXPECT_NE(rows[0], rows[kWidth]);
  EXPECT_EQ(read(job_, 1), rows);
  EXPECT_NE(read(job_, 2), rows);
}

TEST_F(Tables, MoreRowsThanFitInAMessageCrossTcpAndHosts) {
  cluster_.Run({.hosts = {0, 1}, .over_tcp = {0}}, [](Client& kv) {
    constexpr int64_t kRows = 80'000;
    Ids ids(kRows);
    for (int64_t i = 0; i < kRows; ++i) ids[i] = (kRows - i) * 7919;
    Floats rows(kRows * 64, 1);
    ASSERT_OK(kv.InitTable("t", 64));
    kv.PushRows("t", ids, rows);
    ASSERT_OK(kv.PullRows("t", ids, rows));
    EXPECT_TRUE(AllEqual(rows, 2));
  });
}

TEST_F(Tables, ABadCallFailsAlone) {
  cluster_.Run(job_, [](Client& kv) {
    const Ids ids = {1, 2};
    Floats rows(2 * kWidth, 1);
    Floats too_few(kWidth);
    ASSERT_OK(kv.InitTable("t", kWidth));
    ASSERT_OK(kv.Init("w", too_few));
    EXPECT_FAILS(kv.InitTable("u", 0), kInvalidArgument, "width");
    EXPECT_FAILS(kv.InitTable("u", 1, {.dtype = DType::kInt32}), kInvalidArgument, "int32");
    EXPECT_FAILS(kv.InitTable("t", kWidth + 1), kInvalidArgument, "\"t\"");
    EXPECT_FAILS(kv.InitTable("w", kWidth), kInvalidArgument, "\"w\"");
    EXPECT_FAILS(kv.Init("t", too_few), kInvalidArgument, "\"t\"");
    EXPECT_FAILS(kv.PushRows("u", ids, rows), kNotFound, "\"u\"");
    EXPECT_FAILS(kv.PullRows("u", ids), kNotFound, "\"u\"");
    EXPECT_FAILS(kv.PushRows("w", ids, rows), kInvalidArgument, "not a table");
    EXPECT_FAILS(kv.Push("t", too_few), kInvalidArgument, "PushRows");
    EXPECT_FAILS(kv.Pull("t"), kInvalidArgument, "table");
    EXPECT_FAILS(kv.PushRows("t", std::vector<int32_t>{1, 2}, rows), kInvalidArgument, "int64");
    EXPECT_FAILS(kv.PushRows("t", ids, too_few), kInvalidArgument, "2 ids", "[5]");
    EXPECT_FAILS(kv.PushRows("t", ids, {rows.data(), {kWidth, 2}}), kInvalidArgument, "[5, 2]");
    EXPECT_FAILS(kv.PullRows("t", ids, too_few), kInvalidArgument, "2 ids");
    EXPECT_FAILS(kv.ExportRows("t", kTableParts), kInvalidArgument, "part");

    ASSERT_OK(kv.PushRows("t", ids, {rows.data(), {2, kWidth}}));
    EXPECT_TRUE(AllEqual(kv.PullRows("t", ids).Wait().value(), 4));
    ASSERT_OK(kv.Delete("t"));
    EXPECT_FAILS(kv.PullRows("t", ids), kNotFound, "\"t\"");
    ASSERT_OK(kv.Barrier());
    ASSERT_OK(kv.InitTable("t", 1));
    EXPECT_TRUE(AllEqual(kv.PullRows("t", ids).Wait().value(), 0));
  });
}

}  // namespace
}  // namespace gradkv
