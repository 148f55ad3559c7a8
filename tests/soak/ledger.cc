#include "tests/soak/ledger.h"

#include <numeric>
#include <vector>

#include "tests/soak/report.h"

namespace gradkv::soak {
namespace {

// Several rows for an epoch and for a worker, so that most pushes reach several daemons.
constexpr int64_t kSamplesPerRow = 32;
constexpr int64_t kRowsPerWorker = 4;

}  // namespace

Ledger::Ledger(Client& kv, int64_t samples, int64_t id, int64_t ids)
    : kv_(kv), samples_(samples), id_(id), ids_(ids) {
  CHECK_OK(kv.Init("visits", std::vector<double>(2 * samples), {.optimizer = kTally}));
  CHECK_OK(kv.InitTable("epochs", kSamplesPerRow, {.dtype = DType::kFloat64, .optimizer = kTally}));
  CHECK_OK(kv.Init("counter", std::vector<double>(ids), {.mode = Mode::kAsync}));
  CHECK_OK(kv.InitTable("counter_rows", 1, {.dtype = DType::kFloat64, .mode = Mode::kAsync}));
}

void Ledger::CountSamples(const Step& step) {
  std::vector<double> visits(2 * samples_);
  std::vector<int64_t> row_ids;
  std::vector<double> rows(step.indices.size() * kSamplesPerRow);
  for (const int64_t sample : step.indices) {
    visits[sample] -= 1;
    visits[samples_ + sample] -= static_cast<double>(step.number + 1);
    rows[row_ids.size() * kSamplesPerRow + sample % kSamplesPerRow] = -1;
    row_ids.push_back(step.epoch * RowsPerEpoch() + sample / kSamplesPerRow);
  }
  const ConstTensorView matrix(rows.data(), {std::ssize(row_ids), kSamplesPerRow});
  CHECK_OK(kv_.Push("visits", visits).Wait());
  CHECK_OK(kv_.PushRows("epochs", row_ids, matrix).Wait());
}

void Ledger::CountAsynchronously() {
  std::vector<double> places(ids_);
  places.at(id_) = 1;
  std::vector<int64_t> row_ids(kRowsPerWorker);
  std::iota(row_ids.begin(), row_ids.end(), id_ * kRowsPerWorker);
  const std::vector<double> ones(kRowsPerWorker, 1);

  Report("attempted", id_);
  const Future<> key = kv_.Push("counter", places);
  const Future<> table = kv_.PushRows("counter_rows", row_ids, {ones.data(), {kRowsPerWorker, 1}});
  CHECK_OK(key.Wait());
  CHECK_OK(table.Wait());
  Report("acknowledged", id_);
}

int64_t Ledger::FinishedEpochs() {
  const Tensor visits = Checked(kv_.Pull("visits").Wait());
  const auto counts = visits.values<double>().first(samples_);
  return static_cast<int64_t>(std::reduce(counts.begin(), counts.end())) / samples_;
}

void Ledger::ReportState() {
  ReportKey(kv_, "visits");
  ReportKey(kv_, "counter");
  const Tensor counter_rows = FirstRows(kv_, "counter_rows", ids_ * kRowsPerWorker);
  ReportValues("counter_rows", counter_rows.values<double>());

  const int64_t epochs = FinishedEpochs();
  const Tensor table = FirstRows(kv_, "epochs", epochs * RowsPerEpoch());
  std::vector<double> counts;
  for (int64_t epoch = 0; epoch < epochs; ++epoch) {
    const double* first = table.values<double>().data() + epoch * RowsPerEpoch() * kSamplesPerRow;
    counts.insert(counts.end(), first, first + samples_);
  }
  ReportValues("epochs", counts);
}

int64_t Ledger::RowsPerEpoch() const { return (samples_ + kSamplesPerRow - 1) / kSamplesPerRow; }

}  // namespace gradkv::soak
