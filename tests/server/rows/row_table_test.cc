#include "server/rows/row_table.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <map>
#include <memory>
#include <numeric>
#include <random>
#include <set>

#include "gtest/gtest.h"
#include "tensor/stepper.h"
#include "tests/server/rows/lists.h"

namespace gradkv {
namespace {

constexpr size_t kNoLimit = size_t{1} << 40;
constexpr RowInit kInit = {RowInit::Distribution::kNormal, 1, 3};

using NamedBytes = std::map<std::string, std::string>;

// A table as a map from each id to its fields.
class Model {
 public:
  explicit Model(const TensorSpec& row) : row_(row), unseen_(row, kInit, budget_) {}

  void Replace(int64_t id, const std::string& input) { SetValue(Obtain(id), input); }

  void Add(int64_t id, std::string input) {
    NamedBytes& row = Obtain(id);
    std::byte* sum = BytesOf(input);
    const std::array terms = {Term{BytesOf(row["value"]), 1}, Term{sum, 1}};
    Combine(row_.dtype, row_.elements(), terms, {&sum, 1});
    SetValue(row, input);
  }

  void Adopt(const Optimizer& optimizer) {
    const auto names = StateNames(optimizer);
    const bool restart = !names.empty() && !std::ranges::equal(names, states_);
    const bool add_master = !master_ && ElementSize(row_.dtype) == 2;
    master_ |= add_master;
    for (auto& [id, row] : rows) {
      if (add_master) SetValue(row, row["value"]);
      if (!restart) continue;
      for (const std::string& name : states_) row.erase(name);
      StartStates(row, optimizer);
    }
    if (restart) states_ = {names.begin(), names.end()};
  }

  void Step(int64_t id, std::string gradient, const Optimizer& optimizer, uint64_t number) {
    if (!rows.contains(id)) StartStates(Obtain(id), optimizer);
    NamedBytes& row = rows[id];
    Stepper::Memory memory = {BytesOf(row["value"]), BytesOf(row["value"]),
                              master_ ? BytesOf(row["master"]) : nullptr};
    for (size_t i = 0; i < states_.size(); ++i) memory.state[i] = BytesOf(row[states_[i]]);
    Stepper(optimizer, row_.dtype, number).Apply(row_.elements(), BytesOf(gradient), memory);
  }

  std::string Read(int64_t id) {
    return rows.contains(id) ? rows[id]["value"] : ReadRows(unseen_, row_, {id});
  }

  std::map<int64_t, NamedBytes> rows;

 private:
  NamedBytes& Obtain(int64_t id) {
    if (rows.contains(id)) return rows[id];
    const std::string value = Read(id);
    NamedBytes& row = rows[id];
    SetValue(row, value);
    for (const std::string& name : states_) row[name] = Zeros();
    return row;
  }

  void SetValue(NamedBytes& row, const std::string& value) const {
    row["value"] = value;
    if (master_) row["master"] = Encode(DType::kFloat32, Decode(row_.dtype, value));
  }

  void StartStates(NamedBytes& row, const Optimizer& optimizer) const {
    for (const std::string_view name : StateNames(optimizer)) {
      FillState(optimizer, row_.dtype, row_.elements(), BytesOf(row[std::string(name)] = Zeros()));
    }
  }

  std::string Zeros() const {
    return Encode(StateDType(row_.dtype), std::vector<float>(row_.elements()));
  }

  TensorSpec row_;
  MemoryBudget budget_{0, "host"};
  RowTable unseen_;
  bool master_ = false;
  std::vector<std::string> states_;
};

std::map<int64_t, NamedBytes> Contents(const RowTable& table, bool state = true) {
  std::map<int64_t, NamedBytes> rows;
  for (size_t shard = 0; shard < kShards; ++shard) {
    Fields fields = table.Export(shard, state);
    const Field listed = fields.extract("ids").mapped();
    std::vector<int64_t> ids(listed.spec.elements());
    CopyCord(listed.data, reinterpret_cast<std::byte*>(ids.data()));
    EXPECT_TRUE(std::ranges::is_sorted(ids));
    for (size_t i = 0; i < ids.size(); ++i) {
      EXPECT_EQ(ShardOf(ids[i]), shard);
      for (const auto& [name, field] : fields) {
        const size_t size = field.spec.bytes() / ids.size();
        rows[ids[i]][name] = std::string(field.data.Subcord(i * size, size));
      }
    }
  }
  return rows;
}

std::vector<int64_t> Range(int64_t first, size_t count) {
  std::vector<int64_t> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

RowList Ones(const TensorSpec& row, const std::vector<int64_t>& ids) {
  return ListOf(ids, Encode(row.dtype, std::vector<float>(ids.size() * row.elements(), 1)));
}

// Sequential, strided and extreme ones, with repeats.
std::vector<int64_t> RandomIds(std::mt19937_64& random, size_t most) {
  using Limits = std::numeric_limits<int64_t>;
  std::vector<int64_t> ids(random() % most);
  for (int64_t& id : ids) {
    const int64_t n = random() % 1500;
    id = std::array{n, -n, n << 48, Limits::min() + n, Limits::max() - n}[random() % 5];
  }
  return ids;
}

class RandomOperations : public ::testing::TestWithParam<DType> {
 protected:
  void Update(int operation, uint64_t number) {
    const std::vector<int64_t> drawn = RandomIds(random_, number % 4 == 0 ? 3000 : 8);
    const std::set<int64_t> distinct(drawn.begin(), drawn.end());
    const std::vector<int64_t> ids(distinct.begin(), distinct.end());
    std::vector<float> values(ids.size() * row_.elements());
    std::ranges::generate(values, [&] { return std::normal_distribution<float>()(random_); });
    const std::string rows = Encode(row_.dtype, values);
    const RowList list = ListOf(ids, rows);
    const auto row = [&](size_t i) { return rows.substr(i * row_.bytes(), row_.bytes()); };
    if (operation == 0) {
      ASSERT_TRUE(table_->Replace(list).ok());
      for (size_t i = 0; i < ids.size(); ++i) model_.Replace(ids[i], row(i));
    } else if (operation == 1) {
      ASSERT_TRUE(table_->Add(list).ok());
      for (size_t i = 0; i < ids.size(); ++i) model_.Add(ids[i], row(i));
    } else {
      ASSERT_TRUE(table_->Step(list, optimizer_, number).ok());
      model_.Adopt(optimizer_);
      for (size_t i = 0; i < ids.size(); ++i) model_.Step(ids[i], row(i), optimizer_, number);
    }
  }

  void Erase() {
    const std::vector<int64_t> ids = RandomIds(random_, random_() % 4 == 0 ? 60'000 : 2000);
    table_->Erase(ListOf(ids));
    for (const int64_t id : ids) model_.rows.erase(id);
  }

  void Reload() {
    auto copy = std::make_unique<RowTable>(row_, kInit, budget_);
    for (size_t shard = 0; shard < kShards; ++shard) {
      ASSERT_EQ(copy->Import(shard, table_->Export(shard, true)), absl::OkStatus());
    }
    table_ = std::move(copy);
  }

  const TensorSpec row_ = {GetParam(), {11}};
  std::mt19937_64 random_{static_cast<uint64_t>(GetParam())};
  MemoryBudget budget_{kNoLimit, "host"};
  std::unique_ptr<RowTable> table_ = std::make_unique<RowTable>(row_, kInit, budget_);
  Model model_{row_};
  Optimizer optimizer_ = Sgd{.lr = 0.1};
};

TEST_P(RandomOperations, MatchANaiveModel) {
  const auto optimizers =
      std::to_array<Optimizer>({Sgd{.lr = 0.1}, Sgd{.lr = 0.1, .momentum = 0.9}, Adam{}, AdamW{},
                                Adagrad{.initial_accumulator_value = 0.5}});
  for (uint64_t number = 1; number <= 400; ++number) {
    SCOPED_TRACE(number);
    if (number % 16 == 0) optimizer_ = optimizers[random_() % optimizers.size()];
    const int operation = number < 10 ? number % 2 : random_() % 6;
    operation == 5 ? Erase() : Update(operation, number);
    if (number % 50 == 5) Reload();

    ASSERT_EQ(table_->size(), model_.rows.size());
    const std::vector<int64_t> ids = RandomIds(random_, 300);
    std::string expected;
    for (const int64_t id : ids) expected += model_.Read(id);
    ASSERT_TRUE(ReadRows(*table_, row_, ids) == expected);
    if (number % 10 == 0) {
      ASSERT_TRUE(Contents(*table_) == model_.rows);
    }
  }
  table_.reset();
  EXPECT_EQ(budget_.reserved(), 0);
}

INSTANTIATE_TEST_SUITE_P(RowTable, RandomOperations,
                         ::testing::Values(DType::kFloat32, DType::kFloat64, DType::kFloat16,
                                           DType::kBFloat16));

class RowTableTest : public ::testing::Test {
 protected:
  const TensorSpec row_ = {DType::kFloat32, {16}};
  MemoryBudget budget_{kNoLimit, "host"};
  RowTable table_{row_, kInit, budget_};
};

TEST_F(RowTableTest, ExportsStateOnlyOnRequest) {
  ASSERT_TRUE(table_.Step(Ones(row_, {1}), Adam{}, 1).ok());
  EXPECT_EQ(Contents(table_, true)[1].size(), 3);
  EXPECT_EQ(Contents(table_, false)[1], (NamedBytes{{"value", ReadRows(table_, row_, {1})}}));
}

TEST_F(RowTableTest, StoresARepeatedIdOnce) {
  ASSERT_TRUE(table_.Replace(Ones(row_, {4, 4, 5, 4})).ok());
  EXPECT_EQ(table_.size(), 2);
}

TEST_F(RowTableTest, ARefusedCallChangesNothing) {
  MemoryBudget budget(100'000, "host");
  RowTable table(row_, kInit, budget);
  ASSERT_TRUE(table.Step(Ones(row_, Range(0, 500)), Sgd{.lr = 1, .momentum = 0.5}, 1).ok());
  const auto before = Contents(table);
  const size_t reserved = budget.reserved();
  const RowList more = Ones(row_, Range(400, 500));
  EXPECT_TRUE(absl::IsResourceExhausted(table.Replace(more)));
  EXPECT_TRUE(absl::IsResourceExhausted(table.Add(more)));
  EXPECT_TRUE(absl::IsResourceExhausted(table.Step(more, Adagrad{}, 2)));
  EXPECT_TRUE(absl::IsResourceExhausted(table.Step(Ones(row_, {0}), Adam{}, 2)));
  EXPECT_TRUE(Contents(table) == before);
  EXPECT_EQ(budget.reserved(), reserved);

  table.Erase(ListOf(Range(0, 400)));
  EXPECT_TRUE(table.Add(more).ok());
}

TEST_F(RowTableTest, ImportsShardsWhoseStatesDiffer) {
  RowTable behind(row_, kInit, budget_);
  RowTable ahead(row_, kInit, budget_);
  ASSERT_TRUE(behind.Step(Ones(row_, {0}), Sgd{.lr = 1, .momentum = 0.5}, 1).ok());
  ASSERT_TRUE(ahead.Step(Ones(row_, {1}), Adam{}, 1).ok());
  ASSERT_TRUE(table_.Import(ShardOf(1), ahead.Export(ShardOf(1), true)).ok());
  ASSERT_TRUE(table_.Import(ShardOf(0), behind.Export(ShardOf(0), true)).ok());
  for (int pass = 0; pass < 2; ++pass) {
    EXPECT_EQ(Contents(table_)[0], Contents(behind)[0]);
    EXPECT_EQ(Contents(table_)[1], Contents(ahead)[1]);
    for (RowTable* table : {&table_, &behind, &ahead}) {
      ASSERT_TRUE(table->Step(Ones(row_, {0, 1}), Adam{}, 2).ok());
    }
  }
}

TEST_F(RowTableTest, RefusesToImportWhatItCouldNotHaveExported) {
  RowTable source(row_, kInit, budget_);
  ASSERT_TRUE(source.Step(Ones(row_, Range(0, 2000)), Adam{}, 1).ok());
  const Fields good = source.Export(9, true);
  const std::vector<void (*)(Fields&)> faults = {
      [](Fields& fields) { fields.erase("ids"); },
      [](Fields& fields) { fields.erase("value"); },
      [](Fields& fields) { fields.erase("exp_avg"); },
      [](Fields& fields) { fields.erase("exp_avg_sq"); },
      [](Fields& fields) { fields["master"] = fields["value"]; },
      [](Fields& fields) { fields["sum"] = fields["value"]; },
      [](Fields& fields) { fields["value"].spec.dtype = DType::kInt32; },
      [](Fields& fields) { fields["value"].data.RemoveSuffix(4); },
      [](Fields& fields) { fields["ids"].data.Append("x"); },
      [](Fields& fields) {
        absl::Cord& ids = fields["ids"].data;
        ids.RemoveSuffix(8);
        ids.Prepend(ids.Subcord(0, 8));
      }};
  for (const auto fault : faults) {
    Fields fields = good;
    fault(fields);
    EXPECT_TRUE(absl::IsInvalidArgument(table_.Import(9, fields)));
  }
  EXPECT_TRUE(absl::IsInvalidArgument(table_.Import(10, good)));
  EXPECT_TRUE(absl::IsInvalidArgument(table_.Import(kShards, good)));
  EXPECT_EQ(table_.size(), 0);
  EXPECT_TRUE(table_.Import(9, good).ok());
  EXPECT_TRUE(absl::IsInvalidArgument(table_.Import(9, good)));
}

TEST_F(RowTableTest, ATinyTableReservesLittle) {
  ReadRows(table_, row_, Range(0, 100));
  EXPECT_EQ(budget_.reserved(), 0);
  ASSERT_TRUE(table_.Add(Ones(row_, Range(0, 10))).ok());
  EXPECT_LT(budget_.reserved(), 10'000);
}

double ResidentBytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * getpagesize();
}

TEST_F(RowTableTest, ReservesWhatItHoldsAndGivesItBack) {
  constexpr int64_t kRows = 2'000'000;
  constexpr int64_t kBatch = 10'000;
  const double before = ResidentBytes();
  for (int64_t first = 0; first < kRows; first += kBatch) {
    ASSERT_TRUE(table_.Replace(Ones(row_, Range(first, kBatch))).ok());
  }
  const double full = budget_.reserved();
  EXPECT_NEAR((ResidentBytes() - before) / full, 1, 0.15);
  for (int64_t first = 0; first < kRows; first += kBatch) {
    table_.Erase(ListOf(Range(first, kBatch)));
  }
  EXPECT_EQ(budget_.reserved(), 0);
  EXPECT_LT((ResidentBytes() - before) / full, 0.15);
}

}  // namespace
}  // namespace gradkv
