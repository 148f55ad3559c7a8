#include "server/rows/row_table.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "server/rows/initial_row.h"
#include "tensor/kernels.h"
#include "tensor/status_macros.h"
#include "tensor/stepper.h"

namespace gradkv {
namespace {

// The store's columns.
constexpr size_t kValue = 0;
constexpr size_t kMaster = 1;
constexpr size_t kFirstState = 2;

// Optimizers with the same names for their state have the same kind of it. Kind 0 is none.
constexpr uint8_t kStateKinds = 4;

std::span<const std::string_view> NamesOf(uint8_t kind) {
  const std::array<Optimizer, kStateKinds> examples = {Sgd{}, Sgd{.momentum = 1}, Adam{},
                                                       Adagrad{}};
  return StateNames(examples.at(kind));
}

uint8_t KindOf(const Optimizer& optimizer) {
  uint8_t kind = 0;
  while (!std::ranges::equal(NamesOf(kind), StateNames(optimizer))) ++kind;
  return kind;
}

uint8_t KindOf(const Fields& fields) {
  uint8_t kind = kStateKinds - 1;
  while (kind > 0 && !fields.contains(NamesOf(kind).front())) --kind;
  return kind;
}

struct Column {
  size_t index;
  std::string_view name;
  DType dtype;
};

std::vector<Column> ColumnsOf(DType dtype, bool master, uint8_t state_kind) {
  std::vector<Column> columns = {{kValue, "value", dtype}};
  if (master) columns.push_back({kMaster, "master", StateDType(dtype)});
  size_t index = kFirstState;
  for (const std::string_view name : NamesOf(state_kind)) {
    columns.push_back({index++, name, StateDType(dtype)});
  }
  return columns;
}

absl::Status CheckField(const Fields& fields, std::string_view name, const TensorSpec& spec) {
  const auto found = fields.find(name);
  if (found == fields.end()) {
    return absl::InvalidArgumentError(absl::StrCat("the rows have no \"", name, "\""));
  }
  const Field& field = found->second;
  if (field.spec == spec && field.data.size() == spec.bytes()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the rows' \"", name, "\" must be ",
                                                 spec.ToString(), ", but is ", field.data.size(),
                                                 " bytes of ", field.spec.ToString()));
}

// Checks the other fields too.
absl::StatusOr<std::vector<int64_t>> IdsOf(const Fields& fields, size_t shard, size_t width,
                                           std::span<const Column> columns) {
  const auto found = fields.find("ids");
  std::vector<int64_t> ids(found == fields.end() ? 0 : found->second.data.size() / sizeof(int64_t));
  const int64_t count = std::ssize(ids);
  GRADKV_RETURN_IF_ERROR(CheckField(fields, "ids", {DType::kInt64, {count}}));
  for (const Column& column : columns) {
    const TensorSpec spec = {column.dtype, {count, static_cast<int64_t>(width)}};
    GRADKV_RETURN_IF_ERROR(CheckField(fields, column.name, spec));
  }
  if (fields.size() != 1 + columns.size()) {
    return absl::InvalidArgumentError("the rows have a tensor that this table has no use for");
  }
  CopyCord(found->second.data, reinterpret_cast<std::byte*>(ids.data()));
  if (std::ranges::adjacent_find(ids, std::greater_equal()) != ids.end() ||
      std::ranges::any_of(ids, [&](int64_t id) { return ShardOf(id) != shard; })) {
    return absl::InvalidArgumentError(
        absl::StrCat("the rows' ids must ascend and belong to part ", shard));
  }
  return ids;
}

}  // namespace

RowTable::RowTable(TensorSpec row, RowInit init, MemoryBudget& budget)
    : row_(std::move(row)), width_(row_.elements()), init_(init), store_(budget) {}

RowTable::~RowTable() = default;

absl::Status RowTable::Replace(const RowList& rows) {
  CHECK(rows.count() == 0 || rows.row_bytes == row_.bytes());
  const RowNumber first = store_.size();
  GRADKV_ASSIGN_OR_RETURN(const auto numbers, Obtain(rows.ids(), false, state_columns()));
  ClearStates(first);
  const std::byte* input = rows.rows();
  store_.Visit(numbers, kFirstState, [&](size_t i, RowNumber row) {
    std::memcpy(store_.At(kValue, row), input + i * rows.row_bytes, rows.row_bytes);
    CopyToMaster(row);
  });
  return absl::OkStatus();
}

absl::Status RowTable::Add(const RowList& rows) {
  CHECK(rows.count() == 0 || rows.row_bytes == row_.bytes());
  const RowNumber first = store_.size();
  GRADKV_ASSIGN_OR_RETURN(const auto numbers, Obtain(rows.ids(), false, state_columns()));
  FillValues(first);
  ClearStates(first);
  const std::byte* input = rows.rows();
  store_.Visit(numbers, kFirstState, [&](size_t i, RowNumber row) {
    std::byte* value = store_.At(kValue, row);
    const std::array terms = {Term{value, 1}, Term{input + i * rows.row_bytes, 1}};
    Combine(row_.dtype, width_, terms, {&value, 1});
    CopyToMaster(row);
  });
  return absl::OkStatus();
}

absl::Status RowTable::Step(const RowList& gradients, const Optimizer& optimizer, uint64_t number) {
  CHECK(gradients.count() == 0 || gradients.row_bytes == row_.bytes());
  const size_t states = StateNames(optimizer).size();
  const RowNumber first = store_.size();
  GRADKV_ASSIGN_OR_RETURN(const auto numbers,
                          Obtain(gradients.ids(), StateDType(row_.dtype) != row_.dtype,
                                 states > 0 ? states : state_columns()));
  FillValues(first);
  if (states == 0) {
    ClearStates(first);
  } else {
    RestartStates(optimizer);
    for (size_t column = kFirstState; column < kFirstState + states && first < size(); ++column) {
      FillState(optimizer, row_.dtype, (size() - first) * width_, store_.At(column, first));
    }
  }
  const Stepper stepper(optimizer, row_.dtype, number);
  const std::byte* input = gradients.rows();
  store_.Visit(numbers, kFirstState + states, [&](size_t i, RowNumber row) {
    stepper.Apply(width_, input + i * gradients.row_bytes,
                  {.value = store_.At(kValue, row),
                   .output = store_.At(kValue, row),
                   .master = store_.At(kMaster, row),
                   .state = {store_.At(kFirstState, row), store_.At(kFirstState + 1, row)}});
  });
  return absl::OkStatus();
}

void RowTable::Read(const RowList& ids, std::byte* output) const {
  const std::vector<int64_t> wanted = ids.ids();
  const size_t row_bytes = row_.bytes();
  store_.Visit(store_.Find(wanted), kValue + 1, [&](size_t i, RowNumber row) {
    if (row == kNoRow) {
      FillInitialRow(init_, wanted[i], row_.dtype, width_, output + i * row_bytes);
    } else {
      std::memcpy(output + i * row_bytes, store_.At(kValue, row), row_bytes);
    }
  });
}

void RowTable::Erase(const RowList& ids) { store_.Erase(ids.ids()); }

void RowTable::EraseShard(size_t shard) {
  std::vector<int64_t> ids;
  for (const RowNumber row : store_.RowsOf(shard)) ids.push_back(store_.id(row));
  store_.Erase(ids);
}

Fields RowTable::Export(size_t shard, bool state) const {
  std::vector<std::pair<int64_t, RowNumber>> sorted;
  for (const RowNumber row : store_.RowsOf(shard)) sorted.emplace_back(store_.id(row), row);
  std::ranges::sort(sorted);
  const int64_t count = std::ssize(sorted);
  const auto gather = [&](const TensorSpec& spec, size_t row_bytes, const auto& source) {
    const Buffer buffer = Buffer::Allocate(spec.bytes());
    for (size_t i = 0; i < sorted.size(); ++i) {
      std::memcpy(buffer.data() + i * row_bytes, source(i), row_bytes);
    }
    return Field{spec, buffer.Lend()};
  };
  Fields fields;
  fields["ids"] =
      gather({DType::kInt64, {count}}, sizeof(int64_t), [&](size_t i) { return &sorted[i].first; });
  const bool master = state && store_.widths()[kMaster] > 0;
  for (const Column& column : ColumnsOf(row_.dtype, master, state ? state_kinds_[shard] : 0)) {
    fields[std::string(column.name)] =
        gather({column.dtype, {count, row_.shape.front()}}, store_.widths()[column.index],
               [&](size_t i) { return store_.At(column.index, sorted[i].second); });
  }
  return fields;
}

absl::Status RowTable::Import(size_t shard, const Fields& fields) {
  if (shard >= kShards || !store_.RowsOf(shard).empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("part ", shard, " of the table does not exist, or has rows already"));
  }
  const bool master = fields.contains("master") && StateDType(row_.dtype) != row_.dtype;
  const uint8_t kind = KindOf(fields);
  const std::vector<Column> columns = ColumnsOf(row_.dtype, master, kind);
  GRADKV_ASSIGN_OR_RETURN(const auto ids, IdsOf(fields, shard, width_, columns));
  const RowNumber first = store_.size();
  const size_t states = std::max(state_columns(), NamesOf(kind).size());
  GRADKV_RETURN_IF_ERROR(Obtain(ids, master, states).status());
  state_kinds_[shard] = kind;
  for (const Column& column : columns) {
    CopyCord(fields.find(column.name)->second.data, store_.At(column.index, first));
  }
  for (RowNumber row = first; row < size() && !master; ++row) CopyToMaster(row);
  return absl::OkStatus();
}

size_t RowTable::size() const { return store_.size(); }

absl::StatusOr<std::vector<RowNumber>> RowTable::Obtain(std::span<const int64_t> ids, bool master,
                                                        size_t states) {
  const size_t state_bytes = width_ * ElementSize(StateDType(row_.dtype));
  const bool had_master = store_.widths()[kMaster] > 0;
  RowStore::Widths widths = {row_.bytes(), master || had_master ? state_bytes : 0};
  std::fill_n(widths.begin() + kFirstState, states, state_bytes);
  const RowNumber old_rows = store_.size();
  GRADKV_ASSIGN_OR_RETURN(std::vector<RowNumber> rows, store_.FindOrAdd(ids, widths));
  for (RowNumber row = 0; master && !had_master && row < old_rows; ++row) CopyToMaster(row);
  return rows;
}

void RowTable::FillValues(RowNumber first) {
  for (RowNumber row = first; row < size(); ++row) {
    FillInitialRow(init_, store_.id(row), row_.dtype, width_, store_.At(kValue, row));
    CopyToMaster(row);
  }
}

void RowTable::ClearStates(RowNumber first) {
  for (size_t column = kFirstState; column < RowStore::kColumns; ++column) {
    std::fill(store_.At(column, first), store_.At(column, store_.size()), std::byte{0});
  }
}

void RowTable::RestartStates(const Optimizer& optimizer) {
  const uint8_t kind = KindOf(optimizer);
  const size_t end = kFirstState + StateNames(optimizer).size();
  for (size_t shard = 0; shard < kShards; ++shard) {
    if (std::exchange(state_kinds_[shard], kind) == kind) continue;
    store_.Visit(store_.RowsOf(shard), end, [&](size_t, RowNumber row) {
      for (size_t column = kFirstState; column < end; ++column) {
        FillState(optimizer, row_.dtype, width_, store_.At(column, row));
      }
    });
  }
}

void RowTable::CopyToMaster(RowNumber row) {
  if (std::byte* master = store_.At(kMaster, row)) {
    ConvertToFloat(row_.dtype, store_.At(kValue, row), width_, reinterpret_cast<float*>(master));
  }
}

size_t RowTable::state_columns() const {
  const auto& widths = store_.widths();
  return std::count_if(widths.begin() + kFirstState, widths.end(), std::identity());
}

}  // namespace gradkv
