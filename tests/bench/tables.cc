// Reports the seconds to push all of a table's rows, to push them again, and to pull them, each in
// another order; and those to push and pull as many bytes of a dense key.

#include <numeric>

#include "tests/bench/worker.h"

namespace gradkv::bench {
namespace {

constexpr int64_t kBatchRows = 20'000;  // In each worker's call.

// Scattered over all of int64, as hashed features are.
int64_t IdOf(uint64_t row) { return static_cast<int64_t>(row * 0x9E3779B97F4A7C15); }

float GradientOf(int64_t id, int64_t column) {
  return static_cast<float>((static_cast<uint64_t>(id) >> 44) + column + 1);
}

class Table {
 public:
  Table(Client& kv, Mode mode, int64_t rows, int64_t width)
      : kv_(kv),
        rows_(rows),
        width_(width),
        ids_(Checked(kv.Empty({kBatchRows}, DType::kInt64))),
        batch_(Checked(kv.Empty({kBatchRows, width}))) {
    CHECK_EQ(rows % (kBatchRows * kv.world_size()), 0);
    CHECK_OK(kv.InitTable("table", width, {.optimizer = Sgd{.lr = 1}, .mode = mode}));
    CHECK_OK(kv.Init("dense", batch_));
  }

  double Push(int64_t stride) {
    return Sweep(stride, [this] {
      ForEachValue([](float& value, float gradient) { value = gradient; });
      return TimeTogether(kv_, [this] { return kv_.PushRows("table", ids_, batch_); });
    });
  }

  double Pull(int64_t stride, float pushes) {
    return Sweep(stride, [&] {
      const double seconds =
          TimeTogether(kv_, [this] { return kv_.PullRows("table", ids_, batch_); });
      ForEachValue([pushes](float value, float gradient) { CHECK_EQ(value, -pushes * gradient); });
      return seconds;
    });
  }

  double PushPullDense() {
    return Sweep(1, [this] {
      ForEachValue([](float& value, float) { value = 1; });
      const double seconds =
          TimeTogether(kv_, [this] { return kv_.PushPull("dense", batch_, batch_); });
      const auto sum = static_cast<float>(kv_.world_size());
      ForEachValue([sum](float value, float) { CHECK_EQ(value, sum); });
      return seconds;
    });
  }

 private:
  // Adds up `time` over this rank's batches. All ranks' batches together have every row once.
  double Sweep(int64_t stride, const auto& time) {
    CHECK_EQ(std::gcd(stride, rows_), 1);
    double seconds = 0;
    for (int64_t i = kv_.rank(); i < rows_;) {
      for (int64_t& id : ids_.values<int64_t>()) {
        id = IdOf(i * stride % rows_);
        i += kv_.world_size();
      }
      seconds += time();
    }
    return seconds;
  }

  void ForEachValue(const auto& visit) {
    float* value = batch_.values<float>().data();
    for (const int64_t id : ids_.values<int64_t>()) {
      for (int64_t column = 0; column < width_; ++column) visit(*value++, GradientOf(id, column));
    }
  }

  Client& kv_;
  int64_t rows_;
  int64_t width_;
  Tensor ids_;
  Tensor batch_;
};

}  // namespace

void TimeTable(Client& kv, Mode mode, int64_t rows, int64_t width) {
  Table table(kv, mode, rows, width);
  Report("dense", table.PushPullDense());
  Report("push, new rows", table.Push(1));
  Report("push, stored rows", table.Push(1'000'003));
  Report("pull", table.Pull(3'141'593, 2));
}

}  // namespace gradkv::bench
